"""An earlier commit of rayps, to run beside this one."""

import subprocess
from pathlib import Path

from .options import CHECKOUT


def environment_of(commit: str, cache: Path) -> dict[str, str]:
    """Unpack a commit once, and return the variables under which `import rayps` finds it."""
    package = cache / commit / "rayps"
    if not (package / "pyproject.toml").exists():
        package.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output(["git", "archive", commit], cwd=CHECKOUT)
        subprocess.run(["tar", "-x"], input=archive, cwd=package, check=True)
    return {"PYTHONPATH": str(package.parent)}
