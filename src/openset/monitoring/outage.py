"""Finds the run of a stream in which half the inputs or more could not be read."""

import numpy as np

from openset.data.sample import Array

_RUN = 100
_LEAST_LIVE_INPUTS = 10  # a service's first bad requests are someone trying it out


def find_outage(unreadable: Array, *, only_last: bool) -> slice | None:
    """The whole stream, or its worst run. With `only_last`, the run that ends with the stream."""
    count, totals = len(unreadable), np.concatenate([[0], unreadable.cumsum()])
    length = min(count, _RUN)
    start = (
        count - length
        if only_last
        else int((totals[length:] - totals[: count - length + 1]).argmax())
    )
    runs = [slice(start, start + length)]
    if not only_last:
        runs.insert(0, slice(0, count))
    elif count < _LEAST_LIVE_INPUTS:
        return None
    return next(
        (run for run in runs if 2 * unreadable[run].sum() >= max(1, len(unreadable[run]))), None
    )
