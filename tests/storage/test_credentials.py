"""A password in an address works, and is neither shown nor saved."""

import json
import zlib
from pathlib import Path

import pytest

import rayps
from rayps.jobs.cli import main
from rayps.protos.credentials import redacted, with_credentials_of
from rayps.protos.job_pb2 import JobProto
from rayps.protos.reading import set_field
from rayps.tables.filesystem.path import file_system_of
from rayps.workers.coordinator.controller import JobController
from rayps.workers.runtime.launcher import ActorLostError

LOGIN = "user:Hunter/2+@Hunter%2F@"
ROWS = "click,shop,copy\n" + "".join(f"{n % 2},s{n % 7},{n % 2}\n" for n in range(200))


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("s3://key:pass@bucket/me@corp/run?region=x", "s3://bucket/me@corp/run?region=x"),
        ("from s3://a:b@one/x to 's3://c:d/e@two/y': no", "from s3://one/x to 's3://two/y': no"),
        ("s3://key:pass@b", "s3://b"),
        ("/home/me/s3:/key:pass@bucket/run", "/home/me/s3:/bucket/run"),
        ("hdfs://me:pass@host:8020/run", "hdfs://host:8020/run"),
        ("abfs://box:a/b==@account.dfs.core.windows.net/run", "abfs://box@account.dfs.core.windows.net/run"),
        ("abfs://box:7/key==@account/run", "abfs://box@account/run"),
        ("abfs://box@account/run?sv=1&sig=a%2Fb%3D&sp=r", "abfs://box@account/run?sv=1&sp=r"),
        ("abfs://box@account/run?sig=abc: no such file", "abfs://box@account/run: no such file"),
        ("s3://bucket/run?secret_key=a&region=x&session_token=b", "s3://bucket/run?region=x"),
        (
            "s3://bucket/run?endpoint_override=http://me:pass@host:9000",
            "s3://bucket/run?endpoint_override=http://host:9000",
        ),
        ("gs://anonymous@bucket/run", None),
        ("hdfs://host:8020/user/me@corp/run", None),
        ("s3://bucket: ask me@corp.com", None),
        ("ray://head:10001; ask me@corp.com", None),
        ("file:///logs/12:00@home/a.csv", None),
    ],
)
def test_only_credentials_are_removed(text, shown):
    assert redacted(text) == (shown or text)


@pytest.mark.parametrize("password", ["a/b+c", "12/3", "p@ss/word", "a?b#c*d", "a b", "100%", "a:b,c", "'\"\\", "ü"])
def test_any_password_is_passed_on_as_typed_and_never_shown(password):
    address = f"s3://user:{password}@bucket/run?endpoint_override=127.0.0.1:1&region=us-east-1"
    job = JobProto()
    set_field(job, f"checkpoint_path={address}")
    for given in address, *job.checkpoint_path:
        system, path = file_system_of(given)
        assert (system.__reduce__()[1][0]["secret_key"], path) == (password, "bucket/run")
        assert redacted(given) == address.replace(f"user:{password}@", "")


@pytest.mark.parametrize(
    ("out", "address", "restored"),
    [
        ("s3://k:p@one/run", "s3://two/rows", "s3://k:p@two/rows"),
        ("s3://k:p@one/run", "s3://one/rows?endpoint_override=other", None),
        ("s3://k:p@one/run", "gs://one/rows", None),
        ("s3://k:p@one/run", "s3://own:q@one/rows", None),
        ("hdfs://k:p@one/run", "hdfs://two/rows", None),
        ("abfs://box@one/run?sv=2&sig=s", "abfs://box@one/rows?sv=1", "abfs://box@one/rows?sv=2&sig=s"),
        ("abfs://box@one/run?sv=2&sig=s", "abfs://box@two/rows?sv=1", None),
    ],
)
def test_credentials_go_only_to_their_own_store(out, address, restored):
    assert with_credentials_of(out, address) == (restored or address)


def test_a_run_with_passwords_rolls_back_resumes_and_keeps_none(s3, tmp_path, capfd, monkeypatch):
    s3.put("rows.csv", ROWS.encode())
    s3.status = lambda request: None if request.user == "user" else 403
    rows, first, run, export = (s3.address(name, LOGIN) for name in ("rows.csv", "first", "run", "export"))
    how = {"train": rows, "test": rows, "model": "lr", "batch": 100, "passes": 1, "local": True}
    rayps.train(**how, out=first)
    save = JobController._save

    def lose_a_node_once(controller, attempt, **options):
        monkeypatch.setattr(JobController, "_save", save)
        save(controller, attempt, **options)
        raise ActorLostError("a shard", "its node is gone")

    monkeypatch.setattr(JobController, "_save", lose_a_node_once)
    result = rayps.train(**how, out=run, set={"checkpoint_path": first, "checkpoint_freq": 1})
    assert result.rollbacks == 1
    reprs = [repr(result), result._repr_html_(), repr(result.model), result.model._repr_html_()]
    assert rayps.train(out=run, resume=True, passes=2, local=True, set="checkpoint_freq=0").rows == 400
    for command in (
        ["export", first, "--out", export],
        ["export", run, "--out", s3.address("delta", LOGIN), "--base", export],
        ["inspect", s3.address("delta", LOGIN), "--json"],
        ["check", "--train", rows],
        ["check", "--train", rows, "--json"],
    ):
        assert main(command) == 0
    shown = [*capfd.readouterr(), *reprs]
    assert "Going back to s3://bucket/run/checkpoints" in shown[1]
    assert "Hunter" not in "".join(shown)
    assert b"s3://bucket/rows.csv" in s3.objects()["run/report.html"]
    assert not [key for key, content in s3.objects().items() if b"Hunter" in content]


def test_a_resume_falls_back_on_the_environment_and_then_asks(s3):
    s3.put("rows.csv", ROWS.encode())
    how = {"out": s3.address("run", "writer:Hunter@"), "local": True}
    rayps.train(train=s3.address("rows.csv", "reader:Hunter@"), model="lr", passes=1, **how)
    readers = {"environment"}
    s3.status = lambda request: 403 if "rows.csv" in request.path and request.user not in readers else None
    assert rayps.train(resume=True, passes=2, **how).rows == 400
    readers = {"reader"}
    with pytest.raises(rayps.InputError, match=r"s3://bucket/rows\.csv.*give it again with --train"):
        rayps.train(resume=True, passes=3, **how)
    assert rayps.train(train=s3.address("rows.csv", "reader:Hunter@"), resume=True, passes=3, **how).rows == 600


@pytest.mark.parametrize("fault", ["refused", "unknown scheme", "unknown option"])
def test_no_error_or_its_cause_holds_a_password(s3, clicks, tmp_path, fault):
    s3.status = lambda request: 403
    address = s3.address("run", LOGIN)
    address = {"refused": address, "unknown scheme": f"x{address}", "unknown option": f"{address}&a=b"}[fault]
    how = {"train": clicks["test"], "out": tmp_path / "run", "local": True}
    with rayps.Cluster(local=True) as cluster:
        for attempt in (
            *(lambda name=name: rayps.train(**how | {name: address}) for name in ("out", "train", "test", "job")),
            lambda: rayps.train(**how, set={"checkpoint_path": address}),
            lambda: rayps.load(address),
            lambda: cluster.save(address),
        ):
            with pytest.raises((rayps.InputError, rayps.JobError), match="bucket/run") as raised:
                attempt()
            error = raised.value
            while error:
                assert "Hunter" not in f"{error} {error!r}"
                error = error.__cause__ or error.__context__


def test_a_stray_argument_is_shown_without_its_password(capsys):
    with pytest.raises(SystemExit):
        main(["inspect", "run", f"s3://{LOGIN}bucket/run"])
    assert capsys.readouterr().err.endswith("unrecognized arguments: s3://bucket/run\n")


def test_an_export_drops_the_password_that_an_earlier_release_saved(counted_job, tmp_path):
    model = Path(rayps.train(**counted_job(100), passes=1, local=True).out, "model")
    content = json.loads((model / "manifest.json").read_text())
    del content["crc32"]
    content["extra"]["job"] += 'checkpoint_path: "s3://user:Hunter@bucket/first"\n'
    content["crc32"] = zlib.crc32(json.dumps(content, sort_keys=True).encode())
    (model / "manifest.json").write_text(json.dumps(content))
    assert main(["export", str(model), "--out", str(tmp_path / "export")]) == 0
    exported = json.loads((tmp_path / "export/manifest.json").read_text())
    assert exported["extra"]["job"] == content["extra"]["job"].replace("user:Hunter@", "")
