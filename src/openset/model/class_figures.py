"""How each class's held-out examples fare."""

from typing import TypedDict

from openset.model.classifier import OpenSetClassifier


class ClassFigures(TypedDict):
    """A class's size, and how its held-out examples fare."""

    examples: int
    described: bool
    held_out: int
    accuracy: float | None
    rejected: float | None


def class_figures(model: OpenSetClassifier) -> dict[str, ClassFigures]:
    calibration = model.pipeline.calibration
    labels = calibration.labels
    rejected = calibration.rejected_rows(model.reject_rate)
    calibrated = model.config.threshold == "calibrated"
    kinds = labels, labels[labels == calibration.nearest], labels[rejected]
    sizes, hits, rejections = (k.bincount(minlength=len(model.classes)).tolist() for k in kinds)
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
