import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from rayps.tables.kernels.buckets import BucketMap, buckets_of
from rayps.tables.kernels.unique import UniqueKeys


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 256), min_size=2, max_size=5), st.randoms(use_true_random=False))
def test_a_resize_stays_even_and_moves_only_the_buckets_that_must(counts, random):
    before = BucketMap.even(counts[0])
    for count in counts[1:]:
        kept = sorted(random.sample(range(before.shards), random.randint(0, min(before.shards, count))))
        after = before.resized(kept, count)
        sizes = np.bincount(after.owners, minlength=count)
        assert sizes.max() - sizes.min() <= 1
        staying = sum(len(before.of(old) & after.of(new)) for new, old in enumerate(kept))
        held = [len(before.of(old)) for old in kept]
        share, spare = divmod(1024, count)
        assert staying == sum(min(size, share) for size in held) + min(spare, sum(size > share for size in held))
        before = after


def test_keys_are_grouped_by_any_map_in_small_calls_and_large():
    buckets = BucketMap.even(3).resized([0, 2], 5)
    for count in 1000, 300_000:
        distinct = UniqueKeys.of(np.arange(count, dtype=np.uint64), buckets)
        assert [set(buckets.owners[buckets_of(distinct.of_shard(shard))]) for shard in range(5)] == [
            {0},
            {1},
            {2},
            {3},
            {4},
        ]
