"""Looks through a stream for a window in which far too many inputs were rejected, or unreadable.

A window of rejects must pass three tests. Its share must be twice the promised one, which is an
effect that matters. It must be too high for chance, although windows are tried again and again.
And it must be too high for a threshold that was only set on a finite sample.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from scipy.special import betainc
from torch import Tensor

from openset.data.sample import Array
from openset.model.evaluable import EvaluableModel
from openset.vectors.geometry import distances

_BLOCK = 256  # rows whose distances are held at once


@dataclass(frozen=True)
class DriftSettings:
    """`by_chance` and `by_calibration` give about 3 false alarms in 100 streams of `usual_stream`
    inputs. All values were checked together on streams of Grocery, the signs and CIFAR-10. No
    record shows that data chose any other value, so the others count as judgements.
    """

    # A window's length, as the rejects that are expected in it: 25 to 6,400 inputs at a rate of 5%.
    windows: tuple[float, ...] = (1.25, 2.5, 5, 10, 20, 40, 80, 160, 320)
    short_window: float = 7  # shorter windows only serve to find a gross shift early
    short_strictness: float = 20
    min_ratio: float = 2  # of the rejected share to the promised one
    min_inputs: int = 10
    by_chance: float = 1.5e-4  # the significance level of each window's test
    by_calibration: float = 4e-3
    usual_stream: int = 1000
    # A covered or frozen camera is one scene, and must raise the alarm all the same.
    stuck_inputs: int = 400
    stuck_share: float = 0.9
    outage_inputs: int = 100
    min_live_inputs: int = 10  # a service's first bad requests are someone trying it out
    # Scenes
    scene_context: int = 300  # inputs on each side, among which a step is ranked
    near_step: float = 2  # minus the log of the step's rank, as a share
    scene_excess: float = 3.5  # the sum of a run's excess over `near_step`
    # The end of an alarm
    recovery_inputs: int = 40
    recovery_evidence: float = 5  # a log-likelihood ratio
    recovery_ratio: float = 3  # of the rejected share to the promised one, at most
    # The cause
    cause_inputs: int = 100
    min_accepted: int = 10
    camera_shift: float = 0.25  # of the accepted inputs, as a share of the rejects' shift
    camera_spread: float = 0.6  # the share of the classes over which the rejects spread
    sure_spread: float = 0.85
    varied_classes: float = 10


DRIFT = DriftSettings()


class Evidence(TypedDict, total=False):
    """The first window that raised the alarm: the inputs from `start` up to `stop`."""

    start: int
    stop: int
    last_input: str | int
    unfamiliar: float  # the share of the inputs with a p-value up to the reject rate
    expected: float  # that share, for the window's mix of classes
    independent_inputs: int
    accepted_moved: float | None  # as a share of the way that the rejects have moved
    unreadable: float  # for an outage, this share and `error` replace the four fields above
    error: str | None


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
        self,
        flagged: Array,
        nearest: Array,
        scenes_of: Callable[[], Array],
        names: list[str | int],
        least_stop: int = 0,
    ) -> Evidence | None:
        """The earliest window that alarms, of those that end after `least_stop`."""
        stops = np.flatnonzero(flagged) + 1
        stops = stops[stops > least_stop]
        # A longer stream is tested more often, and must raise no more false alarms.
        by_chance = DRIFT.by_chance * min(1, DRIFT.usual_stream / len(flagged))
        totals = np.concatenate([[0], flagged.cumsum()])
        lengths = np.round(np.array(DRIFT.windows) / self._rate).astype(int).clip(1)
        starts, stops = np.broadcast_arrays((stops[:, None] - lengths).clip(0), stops[:, None])
        rejects, sizes = totals[stops] - totals[starts], stops - starts
        shares = rejects / sizes
        suspect = shares >= min(DRIFT.min_ratio * self._rate, (1 + self._rate) / 2)
        # Finding the scenes is most of the work, and can only weaken the evidence.
        if not (suspect & (_chance_of(shares, sizes, self._rate) < by_chance)).any():
            return None

        scenes = scenes_of()
        # The sum of 1, 3, 5 and so on over a scene's rejects is the square of their number.
        rank = totals[1:] - totals[np.searchsorted(scenes, scenes)]
        squares = np.concatenate([[0], (flagged * (2 * rank - 1)).cumsum()])
        per_scene = np.maximum(squares[stops] - squares[starts], 1) / np.maximum(rejects, 1)
        independent = sizes / per_scene
        is_short = independent * self._rate < DRIFT.short_window
        strictness = np.where(is_short, DRIFT.short_strictness, 1)
        suspect &= independent >= DRIFT.min_inputs
        level = self._level(totals[starts], starts, per_scene)
        suspect &= _chance_of(shares, independent, level) < by_chance / strictness
        is_stuck = (sizes >= DRIFT.stuck_inputs) & (shares >= DRIFT.stuck_share)
        for at in zip(*(suspect | is_stuck).nonzero(), strict=True):
            rows = slice(starts[at], stops[at])
            expected, n_examples = self._baseline(nearest[rows][~flagged[rows]])
            combined = 1 / (1 / independent[at] + 1 / n_examples)
            if is_stuck[at] or _chance_of(shares[at], combined, expected) < DRIFT.by_calibration:
                return Evidence(
                    start=int(starts[at]),
                    stop=int(stops[at]),
                    last_input=names[stops[at] - 1],
                    unfamiliar=float(shares[at]),
                    expected=expected,
                    independent_inputs=round(float(independent[at])),
                )
        return None

    def _level(self, rejects: Array, inputs: Array, per_scene: Array) -> Array:
        """The model's true rate, as the inputs before a window and the calibration show it.

        A threshold that rests on few examples may reject 8% for good, and that is no change.
        """
        prior = self._n_examples * per_scene
        level = (rejects + prior * self._rate) / (inputs + prior)
        return np.asarray(level.clip(self._rate, min(DRIFT.min_ratio * self._rate, 0.99)))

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
    """A run in which at least half the inputs are unreadable: the whole stream, or its worst run.

    With `only_last`, the run must end with the stream.
    """
    count, totals = len(unreadable), np.concatenate([[0], unreadable.cumsum()])
    length = min(count, DRIFT.outage_inputs)
    if only_last:
        runs = [slice(count - length, count)] if count >= DRIFT.min_live_inputs else []
    else:
        worst = int((totals[length:] - totals[: count - length + 1]).argmax())
        runs = [slice(0, count), slice(worst, worst + length)]
    return next((run for run in runs if count and unreadable[run].mean() >= 0.5), None)


def _chance_of(share: Array, count: Array, rate: float | Array) -> Array:
    """The binomial chance of at least this share. `count` need not be a whole number."""
    return np.asarray(betainc(np.maximum(share * count, 1e-9), (1 - share) * count + 1, rate))


def find_scenes(rows: Tensor, tight: float) -> Array:
    """Numbers the runs of a stream that show one scene, such as video frames.

    Each step is ranked: is the previous input nearer than the other inputs around it? Among
    independent inputs that rank is uniform, whatever the data, so no distance has to be chosen.
    The search for bursts in `data/images/bursts` differs: it needs labels, and sees a whole class.
    """
    rows = rows - rows.median(0).values
    steps = (rows[1:] - rows[:-1]).norm(dim=1)
    excess = np.zeros(len(rows))
    for start in range(1, len(rows), _BLOCK):
        stop = start + _BLOCK
        around = rows[max(0, start - DRIFT.scene_context) : stop + DRIFT.scene_context]
        limits = 1.001 * steps[start - 1 : stop - 1, None]
        nearer = (distances(rows[start:stop], around) <= limits).sum(1) - 1  # not the row itself
        excess[start:stop] = -np.log(nearer.clamp_min(1).numpy() / len(around)) - DRIFT.near_step
    runs = np.cumsum(excess <= 0)
    is_linked = (excess > 0) & (np.bincount(runs, excess.clip(0))[runs] > DRIFT.scene_excess)
    is_linked[1:] |= (steps < tight).numpy()
    return np.cumsum(~is_linked)
