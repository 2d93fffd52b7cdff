"""Rows that are emptier than training's. Filled in with medians, they would look like any class.

So a row's embedding ends with one more feature, its emptiness. That is 0 for a row with no more
missing values than is usual, and grows with each further one.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple, Self

import numpy as np

from openset.data.names import CATCH_ALL
from openset.data.sample import Array, Checked
from openset.data.tables.columns import Column, beyond_all_rows

# Known rows that are too empty add to the reject rate, so they must be few beside it.
_SELDOM, _SHARE_OF_RATE = 0.01, 0.2
_TAIL = 0.25
_LEAST_ROWS = 3  # that are so empty, however small the table; fewer are accidents
_TELLING_ROWS = 20  # fewer later examples do not show how empty rows usually are
# With this share of its columns missing, beyond the usual ones, a row is beyond all others.
_FAR_SHARE = 0.25


class Gaps(NamedTuple):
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


def with_usual_gaps(
    columns: Sequence[Column], gaps: Array, unit: float, reject_rate: float
) -> list[Column]:
    """`gaps` is columns x training rows. `unit` is the spread of a typical feature."""
    counts = [len(column.categories) != 1 for column in columns]  # an unticked box is no gap
    usual = _usual(gaps[counts].sum(0), min(_SELDOM, _SHARE_OF_RATE * reject_rate))
    cost = unit * beyond_all_rows(len(columns)) / max(1, _FAR_SHARE * len(columns))
    pairs = zip(columns, counts, strict=True)
    return [replace(column, gap_cost=cost * count, usual_gaps=usual) for column, count in pairs]


def learn_gaps(columns: Sequence[Column], samples: Sequence[Checked]) -> list[Column]:
    """The columns for these examples, which may be emptier than earlier ones.

    The few that are still too empty are filled in, in place: as outliers they would disturb the
    fit, and make rows as empty as themselves familiar.
    """
    known = [one for one in samples if one.sample.label != CATCH_ALL]
    if (gaps := Gaps.of(columns)) is None or len(known) < _TELLING_ROWS:
        return list(columns)
    counts = gaps.count_in(np.stack([one.sample.source.vector for one in known]))
    usual = gaps.usual
    if np.count_nonzero(counts > usual) >= _LEAST_ROWS:
        usual = max(usual, _usual(counts, _SELDOM))
    for one in compress(known, counts > usual):
        row = one.sample.source
        filled = np.where(np.isnan(row.vector), gaps.fills, row.vector)
        one.sample = replace(one.sample, source=replace(row, vector=filled))
    return [replace(column, usual_gaps=usual) for column in columns]


def _usual(counts: Array, seldom: float) -> int:
    """Most of a tail that follows on is usual too; a few rows that are far emptier are not."""
    usual = int(np.quantile(counts, 1 - seldom, method="inverted_cdf"))
    usual = min(usual, int(np.sort(counts)[-_LEAST_ROWS:][0]))
    while usual + 1 in counts and np.mean(counts > usual) > _TAIL * seldom:
        usual += 1
    return usual
