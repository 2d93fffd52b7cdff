"""95% intervals for the metrics, in which a group of inputs counts as one observation.

A figure's variance comes from weighing the groups at random, again and again (Rubin's Bayesian
bootstrap). The interval is Wilson's, for as many independent inputs as would give that variance,
after Korn and Graubard 1998. So it stays within 0 and 1, and has a width even at 100%.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.special import betaincinv, stdtrit

from openset.data.sample import Array
from openset.metrics.figures import OVERALL, PER_CLASS, Answers, Outcomes

_SMOOTH = ("auroc", "oscr", "aupr")  # every pair of inputs counts, so small differences show
_DRAWS = 300
_Z = 1.96


class GroupedOutcomes(Outcomes):
    def __init__(self, answers: Answers, truth: Any, n_classes: int, groups: Array) -> None:
        super().__init__(answers, truth, n_classes)
        self.groups = groups

    def draws(self) -> Iterator[dict[str, Any]]:
        """The weights depend on the groups alone, so two models' draws are paired."""
        rng = np.random.default_rng(0)
        for _ in range(_DRAWS):
            yield self.figures(rng.exponential(size=self.groups.max() + 1)[self.groups])

    def observations(self) -> dict[str, Any]:
        """How many groups each figure rests on."""
        unknowns, knowns = _group_counts(self._known.astype(int), self.groups, 2)
        of_class, named = (
            _group_counts(c, self.groups, self._size) for c in (self._labels, self._answers)
        )
        return {
            **dict.fromkeys(OVERALL, min(knowns, unknowns)),
            **dict.fromkeys(("closed_accuracy", "known_rejected"), knowns),
            **dict.fromkeys(PER_CLASS, of_class),
            "unknown_rejected": unknowns,
            "macro_f1": _group_counts(np.zeros_like(self.groups), self.groups, 1)[0],
            "precision": named,
        }


def intervals_of(outcomes: GroupedOutcomes, metrics: Mapping[str, Any]) -> dict[str, Any]:
    """In the shape of the metrics: a lower and an upper end for each figure that is defined."""
    draws, counts = list(outcomes.draws()), outcomes.observations()
    variances = {key: np.var([draw[key] for draw in draws], axis=0) for key in counts}
    return {
        **{key: _wilson(metrics[key], variances[key], counts[key]) for key in OVERALL},
        "per_class": {
            name: {key: _wilson(own[key], variances[key][i], counts[key][i]) for key in PER_CLASS}
            for i, (name, own) in enumerate(metrics["per_class"].items())
        },
    }


def differences(ours: GroupedOutcomes, theirs: GroupedOutcomes) -> dict[str, Any]:
    """For each figure of two models on the same rows: both, their difference and its interval."""
    pairs, counts = list(zip(ours.draws(), theirs.draws(), strict=True)), ours.observations()
    mine, other = (side.figures(np.ones(len(side.groups))) for side in (ours, theirs))
    results: dict[str, Any] = dict.fromkeys(OVERALL)
    for key in (key for key in OVERALL if counts[key]):
        difference = float(mine[key] - other[key])
        spread = np.std([a[key] - b[key] for a, b in pairs]) * _student(counts[key])
        # Models that agree on a few groups need not agree on the next.
        unseen = _Z**2 / 2 / (counts[key] + _Z**2)
        reach = float(spread if key in _SMOOTH and spread > 1e-9 else np.hypot(spread, unseen))
        results[key] = {
            "this": float(mine[key]),
            "other": float(other[key]),
            "difference": difference,
            "interval": [max(difference - reach, -1), min(difference + reach, 1)],
        }
    return results


def _group_counts(classes: Array, groups: Array, size: int) -> Array:
    """Kish's effective number in each class: a few large groups outweigh many small ones."""
    table = coo_array((np.ones(len(groups)), (classes, groups)), (size, groups.max() + 1)).tocsr()
    return np.asarray(table.sum(1) ** 2 / np.maximum((table * table).sum(1), 1))


def _student(groups: float) -> float:
    """How many bootstrap deviations span 95%. The bootstrap's variance is short by two groups."""
    freedom = max(groups - 1, 0.5)
    return float(stdtrit(freedom, 0.975) * np.sqrt((freedom + 2) / freedom))


def _wilson(share: float | None, variance: float, groups: float) -> list[float] | None:
    if share is None:
        return None
    count = groups
    if variance > 1e-12:
        count = max(groups, share * (1 - share) / variance * (_Z / _student(groups)) ** 2)
    centre = (count * share + _Z**2 / 2) / (count + _Z**2)
    reach = _Z * np.sqrt(max(count * share * (1 - share), 0) + _Z**2 / 4) / (count + _Z**2)
    return [float(np.clip(centre - reach, 0, share)), float(max(min(centre + reach, 1), share))]


def share_interval(hits: int, count: int) -> tuple[float, float]:
    """Of independent outcomes, by Clopper and Pearson. It holds at least 19 times in 20."""
    low = betaincinv(hits, count - hits + 1, 0.025) if hits else 0
    return float(low), float(betaincinv(hits + 1, count - hits, 0.975) if hits < count else 1)
