"""A position that dcb7373 saved counts that release's leases. From it, today's code must train the same rows."""

import json
import shutil
from pathlib import Path

import pytest

import rayps
from rayps.workers.coordinator import controller

from .positions import KINDS, job_for, shows, trained_between

RECORDED = json.loads(Path(__file__).with_name("positions.json").read_text())


@pytest.mark.parametrize("kind", KINDS)
def test_the_rest_of_an_old_pass_is_trained_once(kind, tmp_path, monkeypatch):
    job, fields = job_for(kind, tmp_path / "data")
    rayps.train(**job, set=fields | {"checkpoint_freq": 60})
    shutil.rmtree(job["out"] / "model")
    checkpoint = max(job["out"].glob("checkpoints/*-step-*"))
    saved = controller.saved_state(str(checkpoint))
    digest = saved["position"]["data"]
    if kind in ("text", "address", "frame"):  # the others' bytes depend on the libraries that wrote them
        assert digest == RECORDED[kind]["position"]["data"]
    saved["position"] = RECORDED[kind]["position"] | {"data": digest}
    monkeypatch.setattr(controller, "saved_state", lambda _: saved)
    before = shows(checkpoint)

    rayps.train(train=job["train"], out=job["out"], resume=True, trainers=3, local=True, set={"checkpoint_freq": 0})
    assert trained_between(before, shows(job["out"] / "model")) == RECORDED[kind]["rest"]
