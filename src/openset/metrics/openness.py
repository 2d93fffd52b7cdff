"""Macro-F1 as more and more classes are unknown."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from openset.metrics.figures import UNKNOWN, Answers, Outcomes

_STEPS, _DRAWS = 8, 5


def openness(n_known: int, n_unknown: int) -> float:
    """Of Scheirer et al. 2013, where the classes to name are those that were trained on."""
    return 1 - math.sqrt(2 * n_known / (2 * n_known + n_unknown))


def sweep_openness(
    answers: Answers, truth: Any, labels: Sequence[str], n_classes: int
) -> list[dict[str, float]]:
    """Each point is a mean over random choices of that many unknown classes.

    `labels` are the rows' own. The choices depend on them alone, so all methods get the same ones.
    """
    is_known, outcomes = np.asarray(truth) != UNKNOWN, Outcomes(answers, truth, n_classes)
    classes, of_row = np.unique(np.array(labels)[~is_known], return_inverse=True)
    rng = np.random.default_rng(0)
    orders = [rng.permutation(len(classes)) for _ in range(_DRAWS)]

    def macro_f1(order: Any, count: int) -> float:
        weights = is_known.astype(float)
        weights[~is_known] = order[of_row] < count
        return float(outcomes.figures(weights)["macro_f1"])

    counts = np.unique(np.linspace(1, len(classes), min(_STEPS, len(classes))).round().astype(int))
    return [
        {
            "unknown_classes": count,
            "openness": openness(n_classes, count),
            "macro_f1": float(np.mean([macro_f1(order, count) for order in orders])),
        }
        for count in counts.tolist()
    ]
