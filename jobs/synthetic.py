"""A click log in Criteo's format, with labels drawn from a known model, so that the best possible AUC is known."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from ..nets.layer import Outcome
from ..nets.metrics import Metrics
from ..protos.errors import InputError

# For each category column of Criteo's Kaggle release: its number of distinct values, and about how often it is empty.
_SIZES, _CATEGORY_GAPS = np.array(
    [
        (1_460, 0), (583, 0), (10_131_227, 0.03), (2_202_608, 0.03), (305, 0), (24, 0.12), (12_517, 0), (633, 0),
        (3, 0), (93_145, 0), (5_683, 0), (8_351_593, 0.03), (3_194, 0), (27, 0), (14_992, 0), (5_461_306, 0.03),
        (10, 0), (5_652, 0), (2_173, 0.44), (4, 0.44), (7_046_547, 0.03), (18, 0.76), (15, 0), (286_181, 0.03),
        (105, 0.44), (142_572, 0.44),
    ]
).T  # fmt: skip
# For each count column: about the mean of log(1 + count), and how often it is empty.
_LOG_COUNTS, _COUNT_GAPS = np.array(
    [
        (1, 0.45), (2, 0), (2, 0.21), (2, 0.22), (7, 0.03), (3, 0.22), (2, 0.04), (2, 0), (4, 0.04), (0.5, 0.45),
        (1, 0.04), (0.5, 0.77), (2, 0.22),
    ]
).T  # fmt: skip
# Every two of these category columns interact. They are small, so that each value is seen often.
_INTERACTING = [4, 5, 8, 13, 16, 19, 22]
_WEIGHTS_PER_COLUMN = 4099  # values beyond share weights, which no learner can tell
_CHUNK_ROWS = 50_000


def write_clicks(path: str | os.PathLike[str], rows: int, *, seed: int, vocabulary: int | None = None) -> float | None:
    """Write `rows` lines of a label, 13 counts and 26 categories. Return the planted model's own AUC on them.

    The model does not depend on `seed`, so two seeds give a training and a test set. `vocabulary` caps the distinct
    values of a column. Without it the columns are as large as Criteo's: a million rows hold 2.7 million keys.
    The AUC is None if all the labels are the same.
    """
    if rows < 1 or (vocabulary is not None and vocabulary < 1):
        raise InputError(f"a click log needs at least 1 row and 1 value a column, not {rows=} and {vocabulary=}")
    model = _PlantedModel()
    random = np.random.default_rng(seed)
    sizes = _SIZES if vocabulary is None else np.minimum(_SIZES, vocabulary)
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    metrics = Metrics()
    with open(path, "wb") as file:
        for start in range(0, rows, _CHUNK_ROWS):
            counts, categories = _draw_features(random, min(_CHUNK_ROWS, rows - start), sizes)
            chances = (1 / (1 + np.exp(-model.logits(counts, categories)))).astype(np.float32)
            labels = (random.random(len(chances)) < chances).astype(np.float32)
            metrics.add(Outcome(rows=len(labels), scores=chances), labels)
            pyarrow.csv.write_csv(_as_table(labels, counts, categories), file, options)
    return metrics.report()["auc"]


class _PlantedModel:
    """A factorisation machine of rank 1 over a few columns, plus a term for each column."""

    def __init__(self) -> None:
        random = np.random.default_rng(0)
        self._count_weights = random.normal(0, 0.09, len(_LOG_COUNTS))
        self._weights = random.normal(0, 0.2, (len(_SIZES), _WEIGHTS_PER_COLUMN))
        self._factors = random.normal(0, 0.38, (len(_SIZES), _WEIGHTS_PER_COLUMN))

    def logits(self, counts: NDArray[np.int64], categories: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return the log-odds of a click [rows], for features as `_draw_features` gives them."""
        indices = np.arange(len(_SIZES))[:, None], categories % _WEIGHTS_PER_COLUMN
        present = categories >= 0
        factors = (self._factors[indices] * present)[_INTERACTING]
        from_counts = self._count_weights @ (np.log1p(counts.clip(0)) - _LOG_COUNTS[:, None])
        from_pairs = (factors.sum(axis=0) ** 2 - (factors**2).sum(axis=0)) / 2
        return -1.35 + from_counts + (self._weights[indices] * present).sum(axis=0) + from_pairs


def _draw_features(
    random: np.random.Generator, rows: int, sizes: NDArray[np.float64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Draw counts [13, rows] and categories [26, rows], with -1 for an empty cell."""
    log_counts = random.gamma(2 * _LOG_COUNTS[:, None], 0.5, (len(_LOG_COUNTS), rows))
    counts = np.expm1(log_counts.clip(max=16)).astype(np.int64)
    counts[random.random(counts.shape) < _COUNT_GAPS[:, None]] = -1

    # Zipf's law: the chance of value k falls as 1 / (k + head). A larger column has a longer flat head.
    head = 1 + sizes[:, None] / 13_000
    categories = (head * ((1 + sizes[:, None] / head) ** random.random((len(sizes), rows)) - 1)).astype(np.int64)
    categories[random.random(categories.shape) < _CATEGORY_GAPS[:, None]] = -1
    return counts, categories


def _as_table(labels: NDArray[np.float32], counts: NDArray[np.int64], categories: NDArray[np.int64]) -> pa.Table:
    """Lay the rows out in Criteo's columns, with each category as eight hexadecimal digits."""
    columns = [pa.array(labels.astype(np.int8)), *(pa.array(column, mask=column < 0) for column in counts)]
    for number, column in enumerate(categories, 1):
        # An odd factor permutes 32-bit numbers, so values look hashed and stay distinct.
        digits = ((column + number * 20_000_003) * 0x9E3779B1).astype(">u4").tobytes().hex().encode()
        columns.append(pa.array(np.frombuffer(digits, "S8"), pa.string(), mask=column < 0))
    return pa.table(columns, names=[str(number) for number in range(len(columns))])
