"""How each class's held-out examples fare."""

from typing import TypedDict

import torch
from torch import Tensor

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
