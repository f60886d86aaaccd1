"""The recipes in docs/models.md run, and their own assertions hold."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/models.md"


def test_the_recipes_run_and_no_history_holds_the_future(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)), names)
    events = names["events"]
    for row in names["pairs"].sample(200, random_state=0).itertuples():
        earlier = events[(events.user_id == row.user_id) & (events.time < row.time)]
        assert list(row.history) == earlier.item_id.tolist()[-20:]
