import numpy as np
import pytest

from rayps.feeds.batch import Batch
from rayps.feeds.values.numeric import NumericTransform
from rayps.protos.input_pb2 import Column, InputProto

VALUES = np.array([0, 1, 2, 2.5, 3, -0.5, -7, 511, 511.5, 512, 513, 8190, 1e-9, 1e19, -1e19, np.nan])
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


@pytest.mark.parametrize("width", [1, 200, 10_000])
def test_counts_that_are_looked_up_equal_those_that_are_computed(width):
    column = Column(name="x", role="number", scaling="log_count", width=width)
    counts = np.arange(600.0)[:, None].repeat(width, axis=1)
    empty = Batch(np.empty((600, 0), np.float32), np.empty(0, np.uint64), 0)
    dense = NumericTransform(InputProto(column=[column])).apply(empty, counts).dense
    assert np.allclose(dense, np.log1p(counts), rtol=1e-6)
