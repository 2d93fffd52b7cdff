"""Finds numbers that cannot be measurements: a code such as -999, or a slipped decimal point."""

import numpy as np

from openset.data.sample import Array
from openset.data.splits import members_of

_MIN_ROWS = 10
_MIN_CLASS_ROWS = 3
_MAX_SHARE = 0.1  # at each end of the column
_MAX_VALUES = 10  # or one in a hundred rows; more are a long tail, or another look of a class
_MIN_DEVIATIONS = 10
_MAD_TO_DEVIATION = 1.4826


def wild_values(values: Array, labels: Array) -> tuple[float, ...]:
    """Those beyond a gap wider than all the rest, that are also far from their own class."""
    if len(values) < _MIN_ROWS:
        return ()
    low, high = _bulk(np.sort(values))
    outside = (values < low) | (values > high)
    if not outside.any() or low == high:
        return ()
    deviations = np.zeros(len(values))
    for rows in members_of(labels):
        if len(rows) >= _MIN_CLASS_ROWS:  # a smaller class may simply lie far out
            deviations[rows] = np.abs(values[rows] - np.median(values[rows]))
    spread = _MAD_TO_DEVIATION * np.median(deviations) or high - low
    far = deviations > _MIN_DEVIATIONS * spread
    wild = np.setdiff1d(values[outside & far], values[~far])
    return tuple(wild.tolist()) if len(wild) <= max(_MAX_VALUES, len(values) // 100) else ()


def _bulk(ordered: Array) -> tuple[float, float]:
    """The middle of the values, grown outwards for as long as a step is no wider than it is."""
    margin = int(_MAX_SHARE * len(ordered))
    distinct = np.unique(ordered)
    first, last = np.searchsorted(distinct, ordered[[margin, -1 - margin]]).tolist()
    while True:
        width = distinct[last] - distinct[first]
        below = distinct[first] - distinct[first - 1] if first else np.inf
        above = distinct[last + 1] - distinct[last] if last + 1 < len(distinct) else np.inf
        if min(below, above) > (width or np.finfo(float).max):
            return distinct[first], distinct[last]
        # Every value within a width of the ends is a step of less than that.
        step = width or min(below, above)
        first = min(first - (below <= step), int(np.searchsorted(distinct, distinct[first] - step)))
        reached = int(np.searchsorted(distinct, distinct[last] + step, "right")) - 1
        last = max(last + (above <= step), reached)
