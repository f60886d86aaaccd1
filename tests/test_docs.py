import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = "actors|benchmarks|feeds|jobs|nets|protos|tables|tests|workers"
PROJECT_PATH = re.compile(rf"(?<![\w/.])(?:{FOLDERS})/[\w/]*(?:\.py|\.proto|\.conf|/(?=`))")


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_every_file_that_a_page_names_exists(page):
    assert [path for path in PROJECT_PATH.findall(page.read_text()) if not (ROOT / path).exists()] == []
