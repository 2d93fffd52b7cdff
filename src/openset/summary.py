"""`info`: what a model is, in plain values."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypedDict

from openset.classifier import OpenSetClassifier, load_classifier
from openset.data.columns import Column
from openset.files import StrPath
from openset.heads.classic import ClassicHead
from openset.heads.tree import TreeHead
from openset.predictor import as_decimal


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
    rejected = calibration.scores > calibration.threshold(model.reject_rate)
    calibrated = model.config.threshold == "calibrated"
    sizes, hits, rejections = (
        rows.bincount(minlength=len(model.classes)).tolist()
        for rows in (labels, labels[labels == calibration.nearest], labels[rejected])
    )
    return {
        name: ClassFigures(
            examples=model.history.class_sizes[index],
            described=index in model.pipeline.task.described,
            held_out=size,
            accuracy=hits[index] / size if size else None,
            rejected=rejections[index] / size if size and calibrated else None,
        )
        for index, (name, size) in enumerate(zip(model.classes, sizes, strict=True))
    }


def info(model: OpenSetClassifier | StrPath) -> dict[str, Any]:
    """The settings of a model, and the figures of each class."""
    model = load_classifier(model, device="cpu")
    record, head = model.record(), model.pipeline.head
    return {
        "format": record["format"],
        "config": record["config"],
        "preprocessing": None if model.columns else record["preprocessing"],
        "features": [column.name for column in model.columns],
        "setting": {head.setting_name: as_decimal(float(head.setting))}
        if isinstance(head, ClassicHead)
        else {},
        "rules": head.rules(model.classes, partial(_word_test, model.columns))
        if isinstance(head, TreeHead)
        else [],
        "reject_rate": model.reject_rate,
        "lowest_rate": model.lowest_rate,
        "classes": class_figures(model),
        "catch_all_examples": model.history.class_sizes[-1] if model.pipeline.task.catch_all else 0,
        "held_out_classes": model.history.held_out,
        "splits": {name: len(hashes) for name, hashes in model.history.splits.items()},
    }


def _word_test(columns: Sequence[Column], feature: int, limit: float) -> str:
    """A split of the tree, in the table's own names and units."""
    if not columns:
        return f"feature {feature} <= {limit:.5g}"
    column, category = [(c, name) for c in columns for name in c.categories or [None]][feature]
    if category is not None:
        return f"{column.name} is not {category}"
    return f"{column.name} <= {limit * column.scale + column.centre:.5g}"
