import pytest

import rayps
from rayps.jobs.synthetic import write_clicks
from rayps.workers.coordinator.sync_group import SyncGroup


@pytest.mark.parametrize(("mode", "trainers"), [("downpour", 2), ("downpour", 24), ("sync", 6)])
def test_the_coordinator_looks_at_a_group_only_when_it_has_answered(tmp_path, monkeypatch, mode, trainers):
    write_clicks(tmp_path / "train.tsv", 12_000, seed=0, vocabulary=20)
    calls = {"send": 0, "collect": 0}

    def counted(name):
        method = getattr(SyncGroup, name)

        def call(*arguments):
            calls[name] += 1
            return method(*arguments)

        return call

    for name in calls:
        monkeypatch.setattr(SyncGroup, name, counted(name))
    result = rayps.train(train=tmp_path / "train.tsv", model="lr", passes=2, mode=mode, trainers=trainers, local=True)
    assert result.rows == 24_000
    assert 0 < calls["collect"] <= calls["send"]
