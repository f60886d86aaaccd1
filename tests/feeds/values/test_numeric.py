import numpy as np
import pytest

from rayps.feeds.batch import Batch
from rayps.feeds.values.numeric import NumericTransform
from rayps.protos.input_pb2 import Column, InputProto

VALUES = np.array([0, 1, 2, 2.5, 3, -0.5, -7, 4095, 4096, 8190, 1e-9, 1e19, -1e19, np.nan])
TWINS = {
    "none": VALUES,
    "log_count": np.log1p(np.maximum(VALUES, 0)),
    "standard": np.clip((VALUES - 1) / 3, -6, 6),
    "log_standard": np.clip((np.sign(VALUES) * np.log1p(abs(VALUES) / 2) - 1) / 3, -6, 6),
}


def finished(scaling):
    column = Column(name="x", role="number", scaling=scaling, unit=2, center=1, spread=3, edge=[0, 2.5, 100], width=2)
    empty = Batch(np.empty((len(VALUES), 0), np.float32), np.empty(0, np.uint64), 0)
    part = NumericTransform(InputProto(column=[column], bucket_numbers=True))
    return part.apply(empty, np.column_stack([VALUES[::-1], VALUES]))


@pytest.mark.parametrize("scaling", TWINS)
def test_scaling(scaling):
    np.testing.assert_allclose(finished(scaling).dense[:, 1], np.nan_to_num(TWINS[scaling]), rtol=1e-6)


def test_buckets(key):
    buckets = [*np.searchsorted([0, 2.5, 100], VALUES[:-1], side="right").tolist(), -(2**62)]
    expected = [[key("x:bucket0", a), key("x:bucket1", b)] for a, b in zip(buckets[::-1], buckets, strict=True)]
    assert finished("standard").keys.reshape(-1, 2).tolist() == expected
