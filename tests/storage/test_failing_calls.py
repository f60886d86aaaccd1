"""Checkpoints on storage that fails: each call of a save, its pruning and a resume is made to fail in turn."""

import errno
import itertools
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from rayps.protos.errors import InputError, JobError
from rayps.tables.filesystem import retries
from rayps.tables.saved import export_tables, import_paddle, open_served, read_manifest
from rayps.workers import modes
from rayps.workers.coordinator.checkpoints import Checkpoints, newest_in

KEYS = np.arange(1, 21, dtype=np.uint64)

# How a call fails: whether the calls after it do too, and with which error.
FAULTS = {"blip": (False, errno.EIO), "refusal": (False, errno.EACCES), "outage": (True, errno.EIO)}


class Run:
    """Step n sets row n to 1, and then saves."""

    def __init__(self, ours, folder, full_every=1, keep=1):
        spec = SimpleNamespace(
            text="",
            mode=modes.DOWNPOUR,
            model=SimpleNamespace(shapes={}, reads_records=False),
            tables=list(ours.described.values()),
            checkpoints=SimpleNamespace(kept=keep, full_every=full_every),
        )
        self.workers = SimpleNamespace(spec=spec, sparse=ours.sparse, dense=ours.dense, step=0)
        self.checkpoints = Checkpoints(str(folder))
        self._ours = ours
        ours.remove(KEYS)

    def step(self, *, final=False):
        self.workers.step += 1
        self._ours.push([self.workers.step], -1)
        return self.checkpoints.save(self.workers, {"step": self.workers.step}, final=final)


@pytest.fixture
def ours(tables):
    return tables().create(dim=1).create_dense()


def steps_in(run):
    """The step of each save that has a manifest, once its rows have been read and found right."""
    steps = []
    for manifest in Path(run).rglob("manifest.json"):
        served = open_served(str(manifest.parent))
        steps.append(served.manifest.extra["step"])
        assert served.pull("t", KEYS).ravel().tolist() == (steps[-1] >= KEYS).tolist()
    return sorted(steps)


def fail_at(disk, call, fault):
    lasts, code = FAULTS[fault]
    disk.fail(lambda number, *_: number >= call if lasts else number == call, code)


def recover(disk):
    """Return how many calls were made."""
    calls = disk.calls
    disk.fail(lambda *_: False)
    return calls


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    ("full_every", "before", "final", "kept"),
    [
        pytest.param(1, 1, False, [2], marks=pytest.mark.slow),
        (2, 2, False, [3]),  # prunes an increment and its base
        pytest.param(3, 2, False, [1, 2, 3], marks=pytest.mark.slow),
        pytest.param(2, 2, True, [1, 2, 3], marks=pytest.mark.slow),
    ],
)
def test_no_failing_call_of_a_save_loses_a_checkpoint(ours, disk, tmp_path, fault, full_every, before, final, kept):
    for call in itertools.count():
        folder = tmp_path / str(call)
        run = Run(ours, folder, full_every)
        for _ in range(before):
            run.step()
        fail_at(disk, call, fault)
        try:
            run.step(final=final)
            wanted = kept
        except JobError as error:
            assert fault != "blip" and "injected failure" in str(error) and "--resume" in str(error)
            wanted = range(1, before + 1)
        calls = recover(disk)
        assert set(steps_in(folder)) >= set(wanted)
        if calls <= call:
            break
    assert call > 20
    assert steps_in(folder) == kept


def test_a_blip_in_an_incremental_save_loses_no_change(ours, disk, tmp_path):
    run = Run(ours, tmp_path, full_every=9)
    run.step()
    closes = itertools.count()
    disk.fail(lambda _, method, path: method == "close" and "sparse-" in path and next(closes) == 0)
    run.step()
    run.step()
    assert next(closes) == 3
    assert steps_in(tmp_path) == [1, 2, 3]


def test_what_pruning_could_not_remove_goes_with_the_next_save(ours, disk, tmp_path):
    run = Run(ours, tmp_path)
    disk.fail(lambda _, method, path: method == "delete_file" and "/sparse-" in path)
    for _ in range(3):
        run.step()
    recover(disk)
    assert len(list((tmp_path / "checkpoints").iterdir())) == 3
    last = run.step()
    assert [str(path) for path in (tmp_path / "checkpoints").iterdir()] == [last]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("final", [False, True])
def test_no_failing_call_makes_a_resume_take_an_older_save(ours, disk, tmp_path, fault, final):
    run = Run(ours, tmp_path, full_every=2, keep=9)
    run.step()
    run.step(final=final)
    for call in itertools.count():
        ours.remove(KEYS)
        fail_at(disk, call, fault)
        try:
            ours.load(newest_in(str(tmp_path)))
            assert ours.pull([1, 2, 3]).ravel().tolist() == [1, 1, 0]
        except InputError as error:
            assert fault != "blip" and "injected failure" in str(error) and "not a folder of saved" not in str(error)
        if recover(disk) <= call:
            break
    assert call > 10


@pytest.mark.parametrize(("code", "waited_s"), [(errno.EIO, retries.RETRY_SECONDS), (errno.ENOSPC, 0)])
def test_only_an_error_that_may_pass_is_waited_for(ours, disk, no_pauses, tmp_path, code, waited_s):
    disk.fail(lambda _, method, path: method == "transfer" and "/sparse-" in path, code)
    began = no_pauses.now
    with pytest.raises(JobError, match=r"cannot write .*sparse-"):
        ours.save(tmp_path)
    assert no_pauses.now - began == pytest.approx(waited_s)
    assert not list(tmp_path.iterdir())


def test_a_run_does_not_replace_another_runs_model(ours, tmp_path):
    slow = Run(ours, tmp_path)
    model = Run(ours, tmp_path).step(final=True)
    first = read_manifest(model).id
    with pytest.raises(JobError, match="another run has saved its model"):
        slow.step(final=True)
    assert read_manifest(newest_in(str(tmp_path))).id == first
    (beside,) = tmp_path.glob("model-*")
    assert open_served(str(beside)).size("t") == 1


def test_s3_is_left_with_no_pruned_folder_and_each_save_takes_as_many_requests(ours, s3):
    for old in "000001-step-1/", "000002-step-2/", "000002-step-2/trainer-0/":  # as earlier releases left them
        s3.put(f"run/checkpoints/{old}", b"")
    run = Run(ours, s3.address("run"), keep=2)
    counts = []
    for _ in range(6):
        s3.requests.clear()
        run.step()
        counts.append(len(s3.requests))
    assert counts[3] == counts[4] == counts[5]
    folders = {key.split("/")[2] for key in s3.objects() if key.startswith("run/checkpoints/0")}
    assert folders == {"000007-step-5", "000008-step-6"}


@pytest.mark.slow
def test_a_save_on_s3_outlasts_more_503s_than_arrow_retries(ours, s3):
    run = Run(ours, s3.address("run"), full_every=2)
    run.step()
    answers = itertools.count()
    s3.status = lambda request: 503 if "sparse-" in request.path and next(answers) < 45 else None
    last = run.step()
    assert next(answers) > 45
    assert newest_in(s3.address("run")) == last
    assert open_served(last).pull("t", KEYS[:3]).ravel().tolist() == [1, 1, 0]


def test_a_refusal_by_s3_is_named_at_once(s3, no_pauses):
    s3.status = lambda request: 403
    began = no_pauses.now
    with pytest.raises(InputError, match="ACCESS_DENIED"):
        newest_in(s3.address("run"))
    assert no_pauses.now == began


@pytest.fixture(params=["export", "import"])
def write(request, ours, tmp_path):
    """Writes a new folder, in which the table t has the value 1 for key 1."""
    if request.param == "export":
        saved = Run(ours, tmp_path / "run").step()
        return lambda out: export_tables(saved, str(out))
    (tmp_path / "t").mkdir()
    (tmp_path / "t/part-000-00000").write_text("1 0 0 0 0 0 1 0\n")
    return lambda out: import_paddle(str(tmp_path / "t"), str(out), embedx_dim=0, counters=False)


@pytest.mark.parametrize("fault", ["blip", "refusal"])
def test_a_failed_export_or_import_leaves_nothing(write, disk, tmp_path, fault):
    out = tmp_path / "new/out"
    for call in itertools.count():
        fail_at(disk, call, fault)
        try:
            write(out)
        except (InputError, JobError):
            assert fault != "blip"
        calls = recover(disk)
        if out.parent.exists():
            assert open_served(str(out)).pull("t", KEYS[:1]).tolist() == [[1]]
            shutil.rmtree(out.parent)
        if calls <= call:
            break
    assert call > 8


def test_the_files_of_a_killed_export_or_import_go_and_other_files_stay(write, disk, tmp_path):
    killed, mine = tmp_path / "killed", tmp_path / "mine"
    for path in killed / "sparse-7.parquet", killed / "manifest.json.draft", mine / "sparse-7.parquet", mine / "notes":
        path.parent.mkdir(exist_ok=True)
        path.write_text("x")
    names = {file.name for file in write(killed).files}
    assert {path.name for path in killed.iterdir()} == {*names, "manifest.json"}
    disk.fail(lambda _, method, path: method == "move", errno.ENOSPC)
    with pytest.raises(JobError):
        write(mine)
    assert {path.name for path in mine.iterdir()} == {"sparse-7.parquet", "notes"}
