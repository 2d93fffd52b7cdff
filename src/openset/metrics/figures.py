"""Open-set metrics, on rows that may have weights. docs/commands.md defines each in words."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from openset.data.names import CATCH_ALL
from openset.data.sample import Array

Answers = Sequence[Any]  # the five columns of `Verdicts`, as arrays or tensors
UNKNOWN = -1  # in place of a class index
OVERALL = (
    *("auroc", "oscr", "aupr", "fpr95", "macro_f1"),
    *("closed_accuracy", "known_rejected", "unknown_rejected"),
)
PER_CLASS = ("precision", "recall", "f1", "rejected")
_RANKING = OVERALL[:4]
# What the terminal and the reports call each metric.
PLAIN = {
    "known_rejected": "Knowns rejected",
    "unknown_rejected": "Unknowns caught",
    "closed_accuracy": "Knowns rightly named, rejection aside",
}
TECHNICAL = {
    "auroc": "AUROC, known against unknown",
    "oscr": "OSCR",
    "aupr": "AUPR, unknown as positive",
    "fpr95": "Unknowns accepted when 95% of knowns are",
    "macro_f1": "Macro-F1, with unknown as a label",
}


def compute_metrics(answers: Answers, truth: Any, classes: Sequence[str]) -> dict[str, Any]:
    """`truth` holds class indices, or `UNKNOWN`. What is undefined is None."""
    outcomes, names = Outcomes(answers, truth, len(classes)), [*classes, CATCH_ALL]
    figures, confusion = outcomes.figures(np.ones(len(truth))), outcomes.confusion()
    support = confusion.sum(1).tolist()
    figures["f1"][confusion.sum(1) == 0] = np.nan
    if support[-1] in (0, len(truth)):
        figures |= dict.fromkeys(_RANKING, np.nan)
    return {
        **{key: _defined(figures[key]) for key in OVERALL},
        "n_known": len(truth) - support[-1],
        "n_unknown": support[-1],
        "per_class": {
            name: {key: _defined(figures[key][i]) for key in PER_CLASS} | {"support": support[i]}
            for i, name in enumerate(names)
        },
        "confusion": {"labels": names, "matrix": confusion.tolist()},
    }


def auroc(scores: Any, is_known: Array) -> float:
    ranks = np.unique(scores, return_inverse=True)[1]
    return float(_ranking_figures(ranks, is_known, is_known, np.ones(len(ranks)))["auroc"])


class Outcomes:
    """What a model answered, beside the truth. A figure that is undefined is NaN."""

    def __init__(self, answers: Answers, truth: Any, n_classes: int) -> None:
        truth, nearest, _, scores, _, stages = map(np.asarray, (truth, *answers))
        self._known, self._rejected = truth != UNKNOWN, stages > 0
        self._correct = nearest == truth
        self._labels = np.where(self._known, truth, n_classes)
        self._answers = np.where(self._rejected, n_classes, nearest)
        self._ranks = np.unique(scores, return_inverse=True)[1]
        self._size = n_classes + 1

    def confusion(self) -> Array:
        pairs = self._labels * self._size + self._answers
        return np.bincount(pairs, minlength=self._size**2).reshape(self._size, -1)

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
            **_ranking_figures(self._ranks, self._known, self._correct, weights),
            "macro_f1": f1[support > 0].mean(),
            "closed_accuracy": weights[self._correct].sum() / knowns,
            "known_rejected": rejected[:-1].sum() / knowns,
            "unknown_rejected": rejected[-1] / support[-1],
            "precision": hits / predicted,
            "recall": hits / support,
            "f1": f1,
            "rejected": rejected / support,
        }


def _ranking_figures(
    ranks: Array, is_known: Array, is_correct: Array, weights: Array
) -> dict[str, float]:
    """`ranks` number the distinct scores, from the most known."""
    # Each array has the weight at each distinct score.
    known, unknown, correct = (
        np.bincount(ranks, weights * rows) for rows in (is_known, ~is_known, is_correct)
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


def _defined(figure: float) -> float | None:
    return None if np.isnan(figure) else float(figure)
