import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
NOT_SHIPPED = {"benchmarks", "docs", "tests"}
SHIPPED_KINDS = {".conf", ".proto", ".py", ".pyi", ".typed"}
# Added to the copy, to show what becomes of folders that do not exist yet.
PLANTED = ["nets/new/deeper/__init__.py", "jobs/examples/new.conf", "docs/new.py"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A copy of the checkout without what git ignores, and the files in it."""
    listing = subprocess.run(["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, capture_output=True, text=True)
    if listing.returncode:
        pytest.skip("needs a git checkout")
    names = [name for name in listing.stdout.splitlines() if (ROOT / name).is_file()]
    copy = tmp_path_factory.mktemp("project")
    for name in [*names, *PLANTED, ".venv/lib/other.py"]:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).touch()
    for name in names:
        shutil.copy(ROOT / name, copy / name)
    return copy, [Path(name) for name in names + PLANTED]


@pytest.fixture(scope="module")
def wheel(project, tmp_path_factory):
    """The names in a wheel, built by way of the source distribution so that both are tested."""
    out = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", out, project[0]], check=True, cwd=out)
    with zipfile.ZipFile(next(out.glob("*.whl"))) as archive:
        return archive.namelist()


def test_the_wheel_holds_all_the_source_and_nothing_else(project, wheel):
    def is_shipped(path):
        is_kind = path.suffix in SHIPPED_KINDS or path.parts[:2] == ("jobs", "examples")
        return is_kind and path.parts[0] not in NOT_SHIPPED and not path.parts[0].startswith(".")

    expected = {f"rayps/{path.as_posix()}" for path in project[1] if is_shipped(path)}
    assert {name for name in wheel if ".dist-info/" not in name} == expected


def test_the_wheel_carries_the_licence_and_the_notice(wheel):
    assert {Path(name).name for name in wheel if "/licenses/" in name} == {"LICENSE", "NOTICE"}
