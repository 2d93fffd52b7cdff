"""95% intervals for the metrics, in which a group of inputs counts as one observation.

A figure's variance comes from weighing the groups at random, again and again (Rubin's Bayesian
bootstrap). The interval is Wilson's, for as many independent inputs as would give that variance,
after Korn and Graubard 1998. So it stays within 0 and 1, and has a width even at 100%.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.special import stdtrit
from torch import Tensor

from openset.data.sample import Array
from openset.model.new_data import UNKNOWN
from openset.stages.pipeline import Verdicts

OVERALL = (
    *("auroc", "oscr", "aupr", "fpr95", "macro_f1"),
    *("closed_accuracy", "known_rejected", "unknown_rejected"),
)
PER_CLASS = ("precision", "recall", "f1", "rejected")
_SMOOTH = ("auroc", "oscr", "aupr")  # every pair of inputs counts, so small differences show
_DRAWS = 300
_Z = 1.96


class Outcomes:
    """The metrics of `compute_metrics` for rows that have weights. What is undefined is NaN."""

    def __init__(self, verdicts: Verdicts, truth: Tensor, n_classes: int, groups: Array) -> None:
        self._known, self._rejected = (truth != UNKNOWN).numpy(), (verdicts.rejected_by > 0).numpy()
        self._correct = (verdicts.nearest == truth).numpy()
        self._labels = np.where(self._known, truth, n_classes)
        self._answers = np.where(self._rejected, n_classes, verdicts.nearest)
        self._ranks = np.unique(verdicts.score, return_inverse=True)[1]
        self._size, self.groups = n_classes + 1, groups

    def draws(self) -> Iterator[dict[str, Any]]:
        """The weights depend on the groups alone, so two models' draws are paired."""
        rng = np.random.default_rng(0)
        for _ in range(_DRAWS):
            yield self.figures(rng.exponential(size=self.groups.max() + 1)[self.groups])

    @np.errstate(invalid="ignore", divide="ignore")
    def figures(self, weights: Array) -> dict[str, Any]:
        support, predicted, hits, rejected = (
            np.bincount(classes, weights * counts, self._size)
            for classes, counts in (
                (self._labels, 1),
                (self._answers, 1),
                (self._labels, self._labels == self._answers),
                (self._labels, self._rejected),
            )
        )
        f1, knowns = 2 * hits / (support + predicted), support[:-1].sum()
        return {
            **self._ranking_figures(weights),
            "macro_f1": f1[support > 0].mean(),
            "closed_accuracy": weights[self._correct].sum() / knowns,
            "known_rejected": rejected[:-1].sum() / knowns,
            "unknown_rejected": rejected[-1] / support[-1],
            **dict(
                zip(
                    PER_CLASS,
                    (hits / predicted, hits / support, f1, rejected / support),
                    strict=True,
                )
            ),
        }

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

    def _ranking_figures(self, weights: Array) -> dict[str, float]:
        """Each array has the weight at each distinct score, from the most known."""
        known, unknown, correct = (
            np.bincount(self._ranks, weights * rows)
            for rows in (self._known, ~self._known, self._correct)
        )
        from_here = unknown[::-1].cumsum()[::-1]
        beaten_by = (from_here - unknown / 2) / unknown.sum()
        precision = from_here / (known + unknown)[::-1].cumsum()[::-1]
        accepts_95 = np.searchsorted(known.cumsum(), (0.95 - 1e-12) * known.sum())
        return {
            "auroc": known @ beaten_by / known.sum(),
            "oscr": correct @ beaten_by / known.sum(),
            "aupr": unknown @ precision / unknown.sum(),
            "fpr95": unknown[: accepts_95 + 1].sum() / unknown.sum(),
        }


def intervals_of(outcomes: Outcomes, metrics: Mapping[str, Any]) -> dict[str, Any]:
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


def differences(ours: Outcomes, theirs: Outcomes) -> dict[str, Any]:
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
