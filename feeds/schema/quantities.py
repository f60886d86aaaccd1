"""Telling quantities from ids, in a column of numbers."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...protos.errors import InputError
from ...protos.input_pb2 import Column
from ..bad_rows import quoted
from ..values.scaling import Numbers, bucket_edges, fit_scaling, separate_common_values
from .sample import FEW, SampledColumn, matching_share

ID_NAME = re.compile(
    r"(?i:(^|[\W_])(\w?id|ids|code|key|zip|sku|hash)$|^id[\W_]|^(user|item|movie|ad|product)(id)?$)|[a-z]I[dD]$"
)
_GROUPED = r"\d{1,3}([,' \x{a0}\x{202f}]\d{3})+([.,]\d+)?|\d{1,3}(\.\d{3})+,\d+"
FORMATTED_NUMBER = rf"^\s*[-+(\x{{2212}}]?[$€£¥]?\s?-?({_GROUPED}|\d+([.,]\d+)?)[\s\x{{a0}}]?[-%$€£)]?\s*$"


def fit_if_quantity(column: Column, sample: SampledColumn, labels: Numbers, path: str) -> bool:
    """Make a column a scaled number, in place, if it holds quantities. Raises InputError for those such as $4.50."""
    if ID_NAME.search(column.name):
        return False
    finite = np.isfinite(sample.numbers)
    numbers = sample.numbers[finite]
    words = pc.unique(sample.cells.filter(np.isinf(sample.numbers)))
    distinct, counts = np.unique(numbers, return_counts=True)
    if len(words) + len(distinct) > FEW and matching_share(words, FORMATTED_NUMBER) == 1:
        _refuse_formatted(column.name, words, path)
        return False
    # A few words among numbers are mistakes, which the reader will name.
    if len(words) > max(min(3, len(distinct) - 1), len(distinct) // 100) or not len(numbers):
        return False
    values_differ = False
    if not (distinct % 1).any():
        has_leading_zeros = matching_share(sample.distinct, r"^0\d") > 0
        if len(distinct) <= FEW or np.median(abs(distinct)) > 2**53 or has_leading_zeros:
            return False
        labels = labels[finite]
        recurs = len(numbers) >= 3 * len(distinct)
        values_differ = _is_spiky(counts) or (recurs and _identity_matters(numbers, labels))
        if values_differ and not (_is_amount(distinct, counts) or _label_is_smooth(numbers, labels)):
            return False
    column.role = Column.number
    fit_scaling(column, numbers)
    if values_differ:  # so that it loses little by not being a category
        separate_common_values(column, numbers)
    return True


def _refuse_formatted(name: str, words: pa.Array, path: str) -> None:
    """Raise InputError, unless these numbers are only too long to be quantities."""
    example = max((word for word in words[:100].to_pylist() if not word.isdecimal()), key=len, default=None)
    if example:
        raise InputError(
            f"{path}: column {name!r} has numbers written like {quoted(example)}; save them without units and "
            "thousands separators, or list the column in input.category or, if they are lists, input.multi_valued"
        )


def _is_spiky(counts: NDArray[np.int64]) -> bool:
    """Return whether neighbouring values differ sharply in how common they are, as ids do.

    A quantity's neighbouring values are about equally common, apart from one peak.
    """
    counts = np.delete(counts, counts.argmax())  # often a stand-in for "none"
    steps = abs(np.diff(counts)) - 3 * np.sqrt(counts[1:] + counts[:-1])
    return bool(np.maximum(steps, 0).sum() - 2 * counts.max() > 0.05 * counts.sum())


def _identity_matters(numbers: Numbers, labels: Numbers) -> bool:
    """Return whether rows of one value agree on the label far more than those of one bucket do."""
    numbers = numbers[~np.isnan(labels)]
    labels = labels[~np.isnan(labels)]
    bucket = np.searchsorted(bucket_edges(numbers), numbers, side="right")
    errors = labels - (np.bincount(bucket, labels) / np.maximum(np.bincount(bucket), 1))[bucket]
    value = np.unique(numbers, return_inverse=True)[1]
    sums, squares, fourths = (np.bincount(value, errors**power) for power in (1, 2, 4))
    # Each pair of rows with the same value adds the product of their errors; values count alike, however common.
    weights = 1 / np.bincount(value)
    agreement = weights @ (sums**2 - squares)
    variance = 2 * weights**2 @ (squares**2 - fourths)
    return bool(agreement > 5 * np.sqrt(np.maximum(variance, 0)) > 0)


def _label_is_smooth(numbers: Numbers, labels: Numbers) -> bool:
    """Return whether the mean label changes little from each value to the next, compared with its whole range."""
    known = ~np.isnan(labels)
    _, value, counts = np.unique(numbers[known], return_inverse=True, return_counts=True)
    if len(counts) <= FEW:
        return False
    means = np.bincount(value, labels[known]) / counts
    return bool(np.mean(np.diff(means) ** 2) < 0.3 * means.var())  # in a random order, it is twice the variance


def _is_amount(distinct: Numbers, counts: NDArray[np.int64]) -> bool:
    """Return whether integers are spread as sums of money and the like are, and as ids are not."""
    return _favours_round_values(distinct, counts) or _is_mostly_zero_with_a_tail(distinct, counts)


def _favours_round_values(distinct: Numbers, counts: NDArray[np.int64]) -> bool:
    """Return whether the commonest values are multiples of 5, and the rare ones often are not."""
    by_count = distinct[np.argsort(-counts, kind="stable")]
    is_round = by_count[by_count != 0] % 5 == 0
    common = max(min(len(is_round) // 5, 30), FEW)
    # Codes such as 10, 20 and 30 are all round.
    return bool(len(is_round) > common and is_round[:common].mean() >= 0.8 > is_round[common:].mean())


def _is_mostly_zero_with_a_tail(distinct: Numbers, counts: NDArray[np.int64]) -> bool:
    """Return whether most rows have 0, and the other values lie apart and thin out as they grow.

    Ids run on from one to the next, or else are scattered evenly.
    """
    if 2 * counts[distinct == 0].sum() < counts.sum():
        return False
    sizes = np.unique(abs(distinct[distinct != 0]))
    if len(sizes) < FEW or np.median(np.diff(sizes[:FEW])) <= 2:
        return False
    # Kolmogorov and Smirnov's one-sided test against an even spread, at 1 in 3,000.
    excess = np.linspace(0, 1, len(sizes)) - (sizes - sizes[0]) / (sizes[-1] - sizes[0])
    return bool(excess.max() * np.sqrt(len(sizes)) > 2)
