import numpy as np
import pytest

from rayps.feeds.batch import Batch, offsets_of


@pytest.fixture(params=["single", "ragged"])
def batch(request):
    random = np.random.default_rng(0)
    offsets = offsets_of(random.integers(0, 4, (9, 3))) if request.param == "ragged" else None
    size = 27 if offsets is None else offsets[-1]
    dense, values, labels = (random.random(shape, np.float32) for shape in ((9, 2), size, 9))
    return Batch(
        dense, np.arange(size, dtype=np.uint64), 3, offsets, values, labels, labels + 1, np.uint64(labels * 99)
    )


@pytest.mark.parametrize("order", [[8, 0, 3, 3], []])
def test_take(batch, plain, order):
    taken = batch.take(np.array(order, np.int64))
    assert plain(taken, values=True) == [plain(batch, values=True)[row] for row in order]
    assert (taken.weights == batch.weights[order]).all() and (taken.groups == batch.groups[order]).all()


def test_slices_join_up_again(batch, plain):
    joined = Batch.join([batch.slice(0, 4), batch.slice(4, 4), batch.slice(4, 100)])
    assert plain(joined, values=True) == plain(batch, values=True)
    assert (joined.weights == batch.weights).all() and (joined.groups == batch.groups).all()


def test_a_batch_without_offsets_values_or_weights_joins_one_with_them(batch, plain):
    simple = Batch(np.zeros((1, 2), np.float32), np.uint64([7, 8, 9]), 3, labels=np.float32([1]))
    joined = Batch.join([simple, batch])
    assert plain(joined, values=True) == [(1, [0, 0], [[(7, 1)], [(8, 1)], [(9, 1)]]), *plain(batch, values=True)]
    assert joined.weights.tolist() == [1, *batch.weights]


def test_further_slots(batch, plain):
    more = np.arange(100, 118, dtype=np.uint64).reshape(9, 2)
    expected = [[*row[2], [(a, 1)], [(b, 1)]] for row, (a, b) in zip(plain(batch, values=True), more, strict=True)]
    assert [row[2] for row in plain(batch.with_slots(more), values=True)] == expected
