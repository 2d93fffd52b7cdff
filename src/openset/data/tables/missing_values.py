"""Makes rows with many missing values unfamiliar. Filled with medians, they look like any class.

A row's embedding ends with one more feature, its emptiness. The emptiness is 0 for a row that lacks
no more values than training's rows usually did, and grows with each further missing value.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple, Self

import numpy as np

from openset.data.names import CATCH_ALL
from openset.data.sample import Array, Checked
from openset.data.tables.columns import Column, outlier_distance


@dataclass(frozen=True)
class MissingValueRules:
    """How many missing values are usual. These are judgements, and no data set chose them."""

    # Known rows that are too empty add to the reject rate, so they must be few compared with it.
    max_share: float = 0.01
    max_share_of_rate: float = 0.2
    tail: float = 0.25  # of that share: how much of an unbroken tail is left as unusual
    min_rows: int = 3  # must be so empty, however small the table; fewer rows are accidents
    min_examples: int = 20  # fewer later examples do not show how empty rows usually are
    far_share: float = 0.25  # of the columns; a row that lacks so many more is an outlier


_RULES = MissingValueRules()


class MissingValues(NamedTuple):
    """How a row's values, which are NaN where missing, become its embedding."""

    fills: Array  # for each feature
    counted: Array  # 1 for the first feature of each column whose absence counts
    usual: int
    cost: float

    @classmethod
    def of(cls, columns: Sequence[Column]) -> Self | None:
        """None for a model that has no feature of emptiness. Its values come filled in."""
        if not (cost := max(column.gap_cost or 0 for column in columns)):
            return None
        fills = np.concatenate([column.encoded_gap for column in columns])
        counted = np.concatenate([np.eye(1, c.width)[0] * bool(c.gap_cost) for c in columns])
        usual = columns[0].usual_gaps or 0
        return cls(fills.astype(np.float32), counted.astype(np.float32), usual, cost)

    def count_in(self, vectors: Array) -> Array:
        return np.asarray(np.isnan(vectors) @ self.counted)


def with_missing_value_costs(
    columns: Sequence[Column], gaps: Array, unit: float, reject_rate: float
) -> list[Column]:
    """`gaps` is columns x training rows. `unit` is the spread of a typical feature."""
    counts = [len(column.categories) != 1 for column in columns]  # an unticked box is no gap
    usual = _usual_count(
        gaps[counts].sum(0), min(_RULES.max_share, _RULES.max_share_of_rate * reject_rate)
    )
    cost = unit * outlier_distance(len(columns)) / max(1, _RULES.far_share * len(columns))
    pairs = zip(columns, counts, strict=True)
    return [replace(column, gap_cost=cost * count, usual_gaps=usual) for column, count in pairs]


def learn_missing_values(columns: Sequence[Column], samples: Sequence[Checked]) -> list[Column]:
    """The columns, updated for examples that may be emptier than earlier ones.

    The few examples that are still too empty are filled in, in place. As outliers they would
    disturb the fit, and make equally empty rows familiar.
    """
    known = [one for one in samples if one.sample.label != CATCH_ALL]
    if (gaps := MissingValues.of(columns)) is None or len(known) < _RULES.min_examples:
        return list(columns)
    counts = gaps.count_in(np.stack([one.sample.source.vector for one in known]))
    usual = gaps.usual
    if np.count_nonzero(counts > usual) >= _RULES.min_rows:
        usual = max(usual, _usual_count(counts, _RULES.max_share))
    for one in compress(known, counts > usual):
        row = one.sample.source
        filled = np.where(np.isnan(row.vector), gaps.fills, row.vector)
        one.sample = replace(one.sample, source=replace(row, vector=filled))
    return [replace(column, usual_gaps=usual) for column in columns]


def _usual_count(counts: Array, share: float) -> int:
    """A high quantile of the counts, extended along an unbroken tail but not to outliers."""
    usual = int(np.quantile(counts, 1 - share, method="inverted_cdf"))
    usual = min(usual, int(np.sort(counts)[-_RULES.min_rows :][0]))
    while usual + 1 in counts and np.mean(counts > usual) > _RULES.tail * share:
        usual += 1
    return usual
