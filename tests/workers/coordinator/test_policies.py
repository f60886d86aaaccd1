import pytest

from rayps.protos.errors import JobError
from rayps.workers.coordinator.controller import _progress_of_groups
from rayps.workers.coordinator.policies import RollbackPolicy, Triggers
from rayps.workers.runtime.launcher import ActorLostError


def test_a_job_pauses_at_just_the_steps_where_something_is_due(clicks, compiled):
    fields = {"train_steps": 20, "test_freq": 6, "test_after": 4, "checkpoint_freq": 8, "checkpoint_after": 8}
    triggers = Triggers(compiled(**clicks, model="lr", passes=1, set=fields)[0])
    step = 0
    pauses = {}
    while step < triggers.last_step:
        step = triggers.next_pause(step)
        pauses[step] = triggers.due(step)
    assert pauses == {4: ["test"], 8: ["checkpoint"], 10: ["test"], 16: ["test", "checkpoint"], 20: []}


def test_rollbacks_are_counted_for_each_checkpoint():
    policy = RollbackPolicy()
    lost = ActorLostError("node 1", "it has gone")
    assert [policy.allow(lost, checkpoint) for checkpoint in "aaaaabbbbb"] == list("aaaaabbbbb")
    with pytest.raises(JobError, match="Going back to b has not helped"):
        policy.allow(lost, "b")
    with pytest.raises(JobError, match="no checkpoint to go back to"):
        policy.allow(lost, None)


def test_other_trainers_share_the_rows_that_a_saved_run_had_trained(clicks, compiled):
    spec, _ = compiled(**clicks, model="lr", passes=1, trainers=4)
    assert _progress_of_groups(spec, [(5, 500), (7, 700)]) == [(7, 300)] * 4
