"""Open-set metrics. docs/commands.md defines each in words."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics.functional import classification

from openset.data.names import CATCH_ALL
from openset.model.new_data import UNKNOWN
from openset.stages.pipeline import Verdicts


def compute_metrics(verdicts: Verdicts, truth: Tensor, classes: Sequence[str]) -> dict[str, Any]:
    """`truth` holds class indices, or `UNKNOWN`. What is undefined is None."""
    known, rejected = truth != UNKNOWN, verdicts.rejected_by > 0
    correct = verdicts.nearest == truth
    last = len(classes)
    answers, labels = verdicts.nearest.masked_fill(rejected, last), truth.masked_fill(~known, last)
    confusion = classification.multiclass_confusion_matrix(answers, labels, last + 1)
    names = [*classes, CATCH_ALL]
    shares = [_mean(rejected[labels == label]) for label in range(len(names))]
    per_class = {name: _class_metrics(confusion, i, shares[i]) for i, name in enumerate(names)}
    return {
        **_ranking_metrics(verdicts.score, known, correct),
        "macro_f1": _mean(torch.tensor([c["f1"] for c in per_class.values() if c["support"]])),
        "closed_accuracy": _mean(correct[known]),
        "known_rejected": _mean(rejected[known]),
        "unknown_rejected": _mean(rejected[~known]),
        "n_known": int(known.sum()),
        "n_unknown": int((~known).sum()),
        "per_class": per_class,
        "confusion": {"labels": names, "matrix": confusion.tolist()},
    }


def _ranking_metrics(score: Tensor, known: Tensor, correct: Tensor) -> dict[str, float | None]:
    if known.all() or not known.any():
        return dict.fromkeys(("auroc", "oscr", "aupr", "fpr95"))
    # torchmetrics squashes scores outside [0, 1] through a sigmoid, which makes ties.
    ranks = score.unique(return_inverse=True)[1].double() / len(score)
    unknown = (~known).long()

    # OSCR counts the (known, unknown) pairs in the right order whose known is rightly named.
    oscr, kept = 0.0, correct | ~known
    if correct.any():
        oscr = float(
            classification.binary_auroc(ranks[kept], unknown[kept]) * correct.sum() / known.sum()
        )
    accepts_95 = score[known].kthvalue(-(-95 * int(known.sum()) // 100)).values
    return {
        "auroc": float(classification.binary_auroc(ranks, unknown)),
        "oscr": oscr,
        "aupr": float(classification.binary_average_precision(ranks, unknown)),
        "fpr95": _mean(score[~known] <= accepts_95),
    }


def _class_metrics(confusion: Tensor, index: int, rejected: float | None) -> dict[str, Any]:
    hits = int(confusion[index, index])
    support, predicted = int(confusion[index].sum()), int(confusion[:, index].sum())
    return {
        "precision": hits / predicted if predicted else None,
        "recall": hits / support if support else None,
        "f1": 2 * hits / (support + predicted) if support else None,
        "rejected": rejected,
        "support": support,
    }


def _mean(values: Tensor) -> float | None:
    return float(values.double().mean()) if len(values) else None
