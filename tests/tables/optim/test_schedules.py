import pytest

from rayps.protos import updater_pb2 as pb
from rayps.protos.errors import InputError
from rayps.tables.optim.schedules import Timestep, schedule_of


def test_ramps_multiply_a_schedule_and_never_reach_zero():
    conf = pb.LRGenProto(base_lr=2, warmup_samples=100, cooldown_samples=200, total_samples=1000)
    rates = [schedule_of(conf)(Timestep(0, samples)) for samples in (0, 25, 100, 800, 900, 1000, 5000)]
    assert rates == pytest.approx([0.1, 0.5, 2, 2, 1, 0.1, 0.1])
    conf.total_samples = 0
    with pytest.raises(InputError, match="total_samples"):
        schedule_of(conf)
