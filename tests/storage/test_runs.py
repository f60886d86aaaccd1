"""Whole runs and commands: their folders, storage that fails, and output that cannot be written."""

import errno
import itertools
import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import rayps
from rayps.actors.client.file_sync import _FileSyncer
from rayps.actors.client.staging import StagingDir, StagingStub
from rayps.feeds.reader import Reader
from rayps.feeds.schema.columns import describe
from rayps.feeds.sources import expand
from rayps.feeds.splitting.splits import splits
from rayps.jobs.cli import main
from rayps.jobs.config import builder
from rayps.jobs.run.run_folder import RunFolder
from rayps.protos.input_pb2 import InputProto
from rayps.protos.job_pb2 import JobProto
from rayps.tables.service.remote import InProcess
from rayps.workers.service import CoordinatorStub

SMALL = {"local": True, "passes": 1, "batch": 50}


def while_starting(monkeypatch, action):
    """Do something once, after the next run has checked its folder and before it begins."""
    original = builder.JobBuilder.resolve

    def slow(draft, **options):
        monkeypatch.setattr(builder.JobBuilder, "resolve", original)
        action()
        return original(draft, **options)

    monkeypatch.setattr(builder.JobBuilder, "resolve", slow)


@pytest.mark.parametrize("scheme", ["", "file://"])
@pytest.mark.parametrize("resume", [False, True])
def test_a_run_holds_its_folder_while_it_starts(counted_job, monkeypatch, resume, scheme):
    job = counted_job(100) | SMALL
    job["out"] = f"{scheme}{job['out']}"
    if resume:
        rayps.train(**job)

    def second_run():
        with pytest.raises(rayps.InputError, match="another run is using"):
            rayps.train(**job, resume=resume)

    while_starting(monkeypatch, second_run)
    assert rayps.train(**job, resume=resume).rows == 100


@pytest.mark.parametrize("resume", [False, True])
def test_a_slow_run_leaves_the_run_that_overtook_it_on_s3(counted_job, monkeypatch, s3, resume):
    job = counted_job(100) | SMALL | {"out": s3.address("run")}
    finished = {}

    def second_run():
        rayps.train(**job)
        finished.update(s3.objects())

    while_starting(monkeypatch, second_run)
    with pytest.raises(rayps.InputError, match=r"not empty|another run has used"):
        rayps.train(**job, resume=resume)
    assert "run/model/manifest.json" in finished
    assert s3.objects() == finished


def test_a_failed_run_withdraws_only_its_own_files(s3):
    with closing(RunFolder(s3.address("run"))) as first:
        first.begin(JobProto())
        with closing(RunFolder(s3.address("run"), resume=True)) as second:
            second.begin(JobProto())
        first.withdraw()
    assert {"run/resolved.conf", "run/metrics.jsonl"} <= s3.objects().keys()


def test_a_refused_job_leaves_no_folder_and_no_lock(counted_job, tmp_path):
    job = counted_job(100) | SMALL | {"out": tmp_path / "new/run"}
    with pytest.raises(rayps.InputError, match="absent"):
        rayps.train(**job, test="absent")
    assert not (tmp_path / "new").exists()
    rayps.train(**job)
    for refused in {}, {"resume": True, "test": "absent"}:
        with pytest.raises(rayps.InputError, match=r"not empty|absent"):
            rayps.train(**job, **refused)
    assert rayps.train(**job, resume=True).rows == 100


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "code"), [("downpour", errno.EIO), ("geo", errno.EACCES)])
def test_a_resume_with_any_failing_call_goes_on_from_the_newest_save(counted_job, disk, saved_rows, mode, code):
    job = counted_job(150, extra="checkpoint_freq: 1 full_checkpoint_every: 2") | SMALL
    stopped = Path(rayps.train(**job, mode=mode, optimizer="adagrad").out)
    shutil.rmtree(stopped / "model")
    newest = max((stopped / "checkpoints").iterdir())
    reference = None
    for call in itertools.chain([10**9], itertools.count()):
        run = shutil.copytree(stopped, stopped.with_name(f"run-{call}"))
        read = set()
        disk.fail(lambda number, _, path, call=call, read=read: read.add(path) or number == call, code)
        try:
            rayps.train(out=run, resume=True, local=True)
            assert any(f"{newest.name}/sparse-" in path for path in read)
        except (rayps.InputError, rayps.JobError) as error:
            assert code != errno.EIO and "injected failure" in str(error)
        calls = disk.calls
        if not (run / "model/manifest.json").exists():
            disk.fail(lambda *_: False)
            rayps.train(out=run, resume=True, local=True)
        values = saved_rows(run)["value"].tolist()
        if reference is None:
            reference = values
        elif calls <= call:
            break
        assert values == reference


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_data_at_an_address_is_read_whole_whichever_call_fails(disk, tmp_path, name):
    table = pa.table({"click": [0, 1] * 50, "shop": ["a", "b"] * 50})
    (pyarrow.csv.write_csv if name.endswith("csv") else pq.write_table)(table, tmp_path / name)
    spec = InputProto(train=[str(tmp_path / name)])
    describe(spec)
    for call in itertools.count():
        disk.fail(lambda number, *_, call=call: number == call)
        batches = map(Reader(spec).read, splits(expand([tmp_path.as_uri()]), spec))
        assert [label for batch in batches for label in batch.labels] == table["click"].to_pylist()
        if disk.calls <= call:
            break
    assert call > 4


def refuse(monkeypatch, function, ending):
    """Make a function of `os` fail for the paths that end so."""
    original = getattr(os, function)

    def failing(path, *arguments, **options):
        if str(path).rstrip("/").endswith(ending):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return original(path, *arguments, **options)

    monkeypatch.setattr(os, function, failing)


@pytest.mark.parametrize("pattern", ["", "*/*.csv", "**/*.csv", "*/rows.csv"])
def test_a_folder_of_data_that_cannot_be_read_is_not_passed_over(tmp_path, monkeypatch, pattern):
    for day in "monday", "tuesday":
        (tmp_path / day).mkdir()
        (tmp_path / day / "rows.csv").touch()
    for function in "scandir", "listdir":
        refuse(monkeypatch, function, "tuesday")
    for function in "stat", "lstat":
        refuse(monkeypatch, function, "tuesday/rows.csv")
    with pytest.raises(rayps.InputError, match=r"tuesday.*Permission denied"):
        expand([f"{tmp_path}/{pattern}"])


class Checkpointing:
    """A coordinator that has always just saved a checkpoint."""

    def listen(self):
        return [{"event": "checkpoint"}]


@pytest.fixture
def syncing(tmp_path):
    """A file syncer, and the files of a checkpoint that is still to be copied to its cluster."""
    files = [tmp_path / "checkpoints/000001-step-1" / name for name in ("manifest.json", "rows.parquet")]
    files[0].parent.mkdir(parents=True)
    for path in files:
        path.write_text("x")
    with closing(StagingDir()) as staging:
        coordinator = CoordinatorStub(InProcess(Checkpointing()))
        yield _FileSyncer(coordinator, StagingStub(InProcess(staging)), str(tmp_path)), files


def test_a_checkpoint_that_cannot_be_listed_is_neither_left_behind_nor_taken_for_pruned(syncing, monkeypatch):
    syncer, files = syncing
    with monkeypatch.context() as patch, pytest.raises(rayps.InputError, match="Permission denied"):
        refuse(patch, "scandir", "step-1")
        syncer.upload([], print)
    syncer.upload([], print)
    with monkeypatch.context() as patch, pytest.raises(rayps.JobError, match="Permission denied"):
        refuse(patch, "scandir", "step-1")
        syncer.listen()
    assert all(path.exists() for path in files)


def test_a_pruned_checkpoint_that_the_driver_cannot_remove_stays_whole_until_it_can(syncing, monkeypatch):
    syncer, files = syncing
    syncer.upload([], print)
    shutil.rmtree(syncer._root + str(files[0].parent))
    with monkeypatch.context() as patch:
        refuse(patch, "unlink", str(files[0]))
        syncer.listen()
    assert all(path.exists() for path in files)
    syncer.listen()
    assert not files[0].parent.exists()


@pytest.fixture(scope="module")
def run(clicks, tmp_path_factory):
    return rayps.train(**clicks, model="lr", **SMALL, out=tmp_path_factory.mktemp("storage") / "run").out


def test_an_export_that_was_cut_short_can_be_made_again(run, clicks, tmp_path):
    arguments = ["export", run, "--out", str(tmp_path)]
    assert main(arguments) == 0
    assert main(arguments) == 2
    (tmp_path / "manifest.json").unlink()
    (tmp_path / "sparse-0.parquet").write_bytes(b"PAR1")
    assert main(arguments) == 0
    assert rayps.load(tmp_path).evaluate() == rayps.load(run).evaluate()


@pytest.mark.parametrize(
    "command",
    [
        "predict {run} {test}",
        "eval {run}",
        "inspect {run} --json",
        "export {run} --out {out}",
        "check --train {test}",
        "train --train {test} --model lr --passes 1 --local --out {out}",
        "train --help",
    ],
)
def test_a_full_standard_output_is_a_message(command, run, clicks, tmp_path, monkeypatch, capsys):
    with open("/dev/full", "w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        assert main(command.format(run=run, test=clicks["test"], out=tmp_path / "out").split()) == 1
    assert capsys.readouterr().err.endswith("rayps: cannot write to standard output: No space left on device\n")


@pytest.mark.parametrize(("redirection", "cause"), [(">/dev/full", "No space left on device"), (">&-", "it is closed")])
def test_nothing_more_is_said_at_exit(redirection, cause):
    done = subprocess.run(f"{sys.executable} -m rayps --help {redirection}", shell=True, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, f"rayps: cannot write to standard output: {cause}\n")
