"""Looks through a stream for a window in which far too many inputs were rejected, or unreadable.

A window of rejects must pass three tests. Its share must be twice the promised one, which is an
effect that matters. It must be too high for chance, although windows are tried again and again.
And it must be too high for a threshold that was only set on a finite sample.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc

from openset.data.sample import Array
from openset.model.evaluable import EvaluableModel

# A window's length, as the rejects that are expected in it: 25 to 6,400 inputs at a rate of 5%.
_EXPECTED = 10 * 2.0 ** np.arange(-3, 6)
_MAIN = 7  # shorter windows are many more, and only there to find a gross shift early
_SHORT_STRICTNESS = 20
_LEAST_RATIO = 2
_LEAST_INPUTS = 10
# A covered or frozen camera is one scene, and must raise the alarm all the same.
_STUCK_INPUTS = 400
_STUCK_SHARE = 0.9
# For each look. They give about 3 false alarms in 100 streams of `_USUAL_STREAM` inputs.
_BY_CHANCE = 1.5e-4
_BY_CALIBRATION = 4e-3
_USUAL_STREAM = 1000
_OUTAGE_RUN = 100
_LEAST_LIVE_INPUTS = 10  # a service's first bad requests are someone trying it out


@dataclass(frozen=True)
class Window:
    """The rows from `start` up to `stop`."""

    start: int
    stop: int
    share: float
    expected: float  # for the window's mix of classes
    independent: float  # how many inputs it counts as


class Alarm:
    def __init__(self, model: EvaluableModel) -> None:
        calibration, self._rate = model.calibration, model.reject_rate
        nearest = calibration.nearest.cpu().numpy()
        is_rejected = calibration.rejected_rows(self._rate).cpu().numpy()
        sizes = np.bincount(nearest, minlength=len(model.classes)).clip(1)
        self._class_shares = sizes / sizes.sum()
        self._class_rates = np.bincount(nearest, is_rejected, len(sizes)) / sizes
        self._n_examples = calibration.independent_examples

    def first(
        self, flagged: Array, nearest: Array, scenes: Array, *, only_last: bool
    ) -> Window | None:
        """The earliest window that alarms. With `only_last`, one that ends with the stream."""
        count = len(flagged)
        stops = np.array([count]) if only_last else np.flatnonzero(flagged) + 1
        # A longer stream has more looks, and is to raise no more false alarms.
        by_chance = _BY_CHANCE if only_last else _BY_CHANCE * min(1, _USUAL_STREAM / count)
        totals = np.concatenate([[0], flagged.cumsum()])
        # The sum of 1, 3, 5 and so on over a scene's rejects is the square of their number.
        rank = totals[1:] - totals[np.searchsorted(scenes, scenes)]
        squares = np.concatenate([[0], (flagged * (2 * rank - 1)).cumsum()])

        lengths = np.round(_EXPECTED / self._rate).astype(int).clip(1)
        starts, stops = np.broadcast_arrays((stops[:, None] - lengths).clip(0), stops[:, None])
        rejects, sizes = totals[stops] - totals[starts], stops - starts
        per_scene = np.maximum(squares[stops] - squares[starts], 1) / np.maximum(rejects, 1)
        shares, independent = rejects / sizes, sizes / per_scene
        strictness = np.where(independent * self._rate < _MAIN, _SHORT_STRICTNESS, 1)
        suspect = shares >= min(_LEAST_RATIO * self._rate, (1 + self._rate) / 2)
        suspect &= independent >= _LEAST_INPUTS
        suspect &= _chance_of(shares, independent, self._rate) < by_chance / strictness
        is_stuck = (sizes >= _STUCK_INPUTS) & (shares >= _STUCK_SHARE)
        for at in zip(*(suspect | is_stuck).nonzero(), strict=True):
            rows = slice(starts[at], stops[at])
            expected, n_examples = self._baseline(nearest[rows][~flagged[rows]])
            combined = 1 / (1 / independent[at] + 1 / n_examples)
            if is_stuck[at] or _chance_of(shares[at], combined, expected) < _BY_CALIBRATION:
                figures = float(shares[at]), expected, float(independent[at])
                return Window(int(starts[at]), int(stops[at]), *figures)
        return None

    def _baseline(self, accepted: Array) -> tuple[float, float]:
        """The rate for this mix of classes, and the calibration examples that it rests on.

        A run of one hard class is rejected more often, although nothing has changed.
        """
        count, counts = len(accepted), np.bincount(accepted, minlength=len(self._class_shares))
        if count < 2:
            return self._rate, self._n_examples
        narrowing = (counts * (counts - 1) / self._class_shares).sum() / (count * (count - 1))
        expected = float(counts @ self._class_rates / count)
        return max(self._rate, expected), self._n_examples / max(1, narrowing)


def find_outage(unreadable: Array, *, only_last: bool) -> slice | None:
    """A run in which half the inputs or more could not be read: the whole stream, or its worst run.

    With `only_last`, the run that ends with the stream.
    """
    count, totals = len(unreadable), np.concatenate([[0], unreadable.cumsum()])
    length = min(count, _OUTAGE_RUN)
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


def _chance_of(share: Array, count: Array, rate: float) -> Array:
    """Of at least that share in `count` draws, which need not be a whole number."""
    return np.asarray(betainc(np.maximum(share * count, 1e-9), (1 - share) * count + 1, rate))
