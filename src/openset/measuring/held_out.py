"""What a model's held-out examples say of each class, and of its true reject rate."""

import math
from typing import TypedDict

import torch
from scipy.special import betaincinv
from torch import Tensor

from openset.data.splits import Origin, Role
from openset.model.classifier import OpenSetClassifier


class ClassFigures(TypedDict):
    """A class's size, and how its held-out examples fare."""

    examples: int
    described: bool
    held_out: int
    accuracy: float | None
    rejected: float | None


def count_by_class(labels: Tensor, nearest: Tensor, rejected: Tensor, n_classes: int) -> Tensor:
    """Three rows: the examples, those rightly named, and those rejected."""
    kinds = labels, labels[labels == nearest], labels[rejected]
    return torch.stack([kind.bincount(minlength=n_classes) for kind in kinds])


def class_figures(model: OpenSetClassifier) -> dict[str, ClassFigures]:
    calibration = model.pipeline.calibration
    rejected = calibration.rejected_rows(model.reject_rate)
    calibrated = model.config.threshold == "calibrated"
    counts = count_by_class(calibration.labels, calibration.nearest, rejected, len(model.classes))
    sizes, hits, rejections = counts.tolist()
    examples = model.examples.class_sizes(len(model.classes))
    return {
        name: ClassFigures(
            examples=examples[index],
            described=index in model.pipeline.task.described,
            held_out=size,
            accuracy=hits[index] / size if size else None,
            rejected=rejections[index] / size if size and calibrated else None,
        )
        for index, (name, size) in enumerate(zip(model.classes, sizes, strict=True))
    }


def independent_examples(model: OpenSetClassifier) -> int:
    """How many the threshold rests on. If some are from the field, only those count."""
    stored, count = model.stored, model.pipeline.calibration.independent_examples
    field = stored.groups[stored.have(Role.CALIBRATE) & (stored.origins == Origin.FIELD)]
    return min(count, len(field.unique()) or count)


def rate_range(rate: float, count: int) -> tuple[float, float]:
    """Where the true reject rate lies, 19 times in 20, given how few examples set the threshold.

    With the threshold at the k-th highest of n scores, the true rate follows Beta(k, n + 1 - k).
    """
    rank = max(1, min(count, math.floor(rate * (count + 1) + 1e-4)))
    low, high = betaincinv(rank, count + 1 - rank, [0.025, 0.975])
    return float(low), float(high)
