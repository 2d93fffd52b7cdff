"""`info`: what a model is, in plain values."""

from typing import Any

from openset.classifier import OpenSetClassifier, load_classifier
from openset.files import StrPath


def info(model: OpenSetClassifier | StrPath) -> dict[str, Any]:
    """The settings of a model, and per class its size and the reject rate of its held-out rows."""
    model = load_classifier(model, device="cpu")
    record, calibration = model.record(), model.pipeline.calibration
    rates: list[float | None] = [None] * len(model.classes)
    if model.config.threshold == "calibrated":
        rates = calibration.class_rates(model.reject_rate, len(model.classes))
    held_out = calibration.labels.bincount(minlength=len(model.classes)).tolist()
    sizes = model.history.class_sizes
    return {
        "format": record["format"],
        "config": record["config"],
        "preprocessing": record["preprocessing"],
        "reject_rate": model.reject_rate,
        "lowest_rate": model.lowest_rate,
        "classes": {
            name: {"examples": sizes[index], "held_out": held_out[index], "rejected": rates[index]}
            for index, name in enumerate(model.classes)
        },
        "catch_all_examples": sizes[-1] if model.pipeline.task.catch_all else 0,
        "held_out_classes": model.history.held_out,
        "splits": {name: len(hashes) for name, hashes in model.history.splits.items()},
    }
