import numpy as np
import pyarrow as pa
import pytest

from rayps.feeds.values.arrow_convert import keys

EDGES = [value + step for value in (0, *(10**power for power in range(1, 8)), 10**8 - 2) for step in (0, 1)]
SHORT = [*EDGES, *(10**power - 1 for power in range(9)), *range(20_000), *range(0, 10**8, 4999)]


@pytest.mark.parametrize("values", [SHORT, [*EDGES, 10**8], [*EDGES, -1], [*EDGES, None], []])
def test_an_integer_has_the_key_of_its_text(values):
    texts = pa.array([None if value is None else str(value) for value in values], pa.string())
    for kind in pa.int32(), pa.int64():
        assert (keys(pa.array(values, kind), np.uint64(7)) == keys(texts, np.uint64(7))).all()
