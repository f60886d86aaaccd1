from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of public data and job files that lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip(f"needs public data and job files in {folder}, which the project may not ship")
    return folder
