import numpy as np
import pytest

from rayps.tables.kernels.float16 import HalfCodec
from rayps.tables.optim.schedules import Timestep

PRECISIONS = ["FLOAT16", "BFLOAT16"]


def rounded(values, is_bfloat16, seed=0):
    codec, words = HalfCodec(0, 1, is_bfloat16), np.zeros((len(values), 1), np.uint32)
    codec.write(words, np.arange(len(values)), np.float32(values)[:, None], seed)
    return codec.unpacked(words)[:, 0]


def hard_numbers(largest):
    """Every kind of float32: any bits, and the ties between two neighbours of either type."""
    bits = np.random.default_rng(0).integers(2**32, size=200_000, dtype=np.uint32)
    values = np.concatenate([bits, bits >> 12 << 12, bits >> 15 << 15, bits >> 20 << 20]).view(np.float32)
    return values[np.isfinite(values) & (abs(values) <= largest)]


def test_float16_rounds_as_numpy_does():
    values = hard_numbers(65504)
    assert np.array_equal(rounded(values, is_bfloat16=False), values.astype(np.float16))


def test_bfloat16_rounds_as_torch_does():
    torch, values = pytest.importorskip("torch"), hard_numbers(3.38e38)
    assert np.array_equal(rounded(values, is_bfloat16=True), torch.tensor(values).bfloat16().float().numpy())


@pytest.mark.parametrize("is_bfloat16", [False, True])
def test_what_is_finite_stays_so_and_what_is_not_does_too(is_bfloat16):
    for seed in 0, 1:
        large, small, *bad = rounded([3.4e38, -3.4e38, np.inf, np.nan], is_bfloat16, seed)
        assert 65504 <= large == -small < np.inf and not np.isfinite(bad).any()


@pytest.mark.parametrize("is_bfloat16", [False, True])
def test_stochastic_rounding_picks_a_neighbour_without_bias(is_bfloat16):
    values = np.float32([1.0001, -3.3333, 1e-3, 1e-7, -2e-8, 0.5, 0])
    draws = np.array([rounded(values, is_bfloat16, seed) for seed in range(1, 4001)], float)
    gaps = np.ptp(draws, axis=0)
    assert [len(set(column)) for column in draws.T] == [2, 2, 2, 2, 2, 1, 1]
    assert (gaps <= np.maximum(abs(values) * (2**-7 if is_bfloat16 else 2**-10), 2**-24)).all()
    assert (abs(draws.mean(axis=0) - values) <= 0.03 * gaps).all()


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("in_place", [True, False])
def test_steps_far_below_the_precision_still_add_up(tables, precision, in_place):
    ours = tables().create(dim=33, rule="sum", init={"type": "kUniform", "low": 1, "high": 1.5}, precision=precision)
    keys, (partition,) = np.arange(100, dtype=np.uint64), ours.sparse.mapped_partitions("t")
    before = ours.pull(keys, create=True)
    for _ in range(300):
        if in_place:
            partition.rows.update_in_place(partition.resolve(keys), np.full((100, 33), 1e-4, np.float32), Timestep())
        else:
            ours.push(keys, 1e-4)
    assert (ours.pull(keys) - before).mean() == pytest.approx(0.03, rel=0.05)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("rule", ["adam", "sparse_momentum", "ctr"])
def test_a_16_bit_table_follows_a_32_bit_one(tables, precision, rule):
    fields = {"dim": 9, "rule": rule, "lr": 0.1, "init": {"type": "kUniform"}, "counters": True}
    half, full, rng = (
        tables(2).create(precision=precision, **fields),
        tables().create(**fields),
        np.random.default_rng(0),
    )
    for _ in range(4):
        keys, grads = (
            rng.choice(6000, 5000, replace=False),
            np.c_[np.tile([1, 70_001], (5000, 1)), rng.random((5000, 7))],
        )
        half.push(keys, grads)
        full.push(keys, grads)
    ours, theirs = half.pull(np.arange(7000)), full.pull(np.arange(7000))
    assert np.array_equal(ours[:, :2], theirs[:, :2]) and not np.array_equal(ours, theirs)
    np.testing.assert_allclose(ours, theirs, atol=0.04)


def test_16_bit_rows_take_half_the_memory(tables):
    sizes = []
    for precision in "FLOAT32", "FLOAT16":
        ours = tables().create(dim=128, precision=precision)
        ours.pull(np.arange(60_000), create=True)
        sizes.append(ours.size().mapped_bytes)
    assert sizes[0] - sizes[1] == pytest.approx(60_000 * 256, abs=2**21)
