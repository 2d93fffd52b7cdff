"""`info`: what a model is, in plain values."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, TypedDict

from scipy.special import betaincinv

from openset.classifier import OpenSetClassifier, load_classifier
from openset.data.columns import Column
from openset.data.splits import Origin, Role
from openset.files import StrPath
from openset.heads.classic import ClassicHead
from openset.heads.tree import TreeHead
from openset.messages import counted, listing, log, percent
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


def report_calibration(model: OpenSetClassifier) -> None:
    if model.config.threshold != "calibrated":
        return
    calibration, count = model.pipeline.calibration, independent_examples(model)
    log.info(
        "Calibrated to reject about %s of known inputs. The threshold rests on %s, "
        "so the true rate may lie between %s and %s.",
        percent(model.reject_rate),
        counted(count, "independent example"),
        *map(percent, rate_range(model.reject_rate, count)),
    )
    model.check_rate(model.config.reject_rate)
    if model.described:
        log.warning(
            "The reject rate cannot be promised for classes that have no real images: %s.",
            listing(model.described),
        )
    present = {*calibration.labels.tolist(), *model.pipeline.task.described}
    if absent := [name for index, name in enumerate(model.classes) if index not in present]:
        log.warning("The rate is not promised for classes with none held out: %s.", listing(absent))


def info(model: OpenSetClassifier | StrPath) -> dict[str, Any]:
    """The settings of a model, and the figures of each class."""
    model = load_classifier(model, device="cpu")
    record, head, count = model.record(), model.pipeline.head, independent_examples(model)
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
        "independent_examples": count,
        "rate_range": list(rate_range(model.reject_rate, count))
        if model.config.threshold == "calibrated"
        else None,
        "classes": class_figures(model),
        "catch_all_examples": model.examples.class_sizes(len(model.classes) + 1)[-1],
        "held_out_classes": model.history.held_out,
        "splits": model.examples.split_sizes(),
        "field_examples": round(float(model.examples.weights[model.examples.from_field].sum())),
    }


def _word_test(columns: Sequence[Column], feature: int, limit: float) -> str:
    """A split of the tree, in the table's own names and units."""
    if not columns:
        return f"feature {feature} <= {limit:.5g}"
    column, category = [(c, name) for c in columns for name in c.categories or [None]][feature]
    if category is not None:
        return f"{column.name} is not {category}"
    return f"{column.name} <= {limit * column.scale + column.centre:.5g}"
