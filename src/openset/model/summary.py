"""`info`: what a model is, in plain values."""

import math
from dataclasses import asdict
from typing import Any

from scipy.special import betaincinv

from openset.data.splits import Origin, Role
from openset.model.class_figures import class_figures
from openset.model.classifier import OpenSetClassifier
from openset.model.file import FORMAT_VERSION
from openset.model.opening import load_classifier
from openset.model.outlook import catches_little, outlook_of
from openset.model.predictor import as_decimal
from openset.runtime.files import StrPath
from openset.runtime.messages import counted, listing, log, percent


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
        names = listing(model.described)
        log.warning(
            "The reject rate cannot be promised for classes that have no real images: %s.", names
        )
    present = {*calibration.labels.tolist(), *model.pipeline.task.described}
    if absent := [name for index, name in enumerate(model.classes) if index not in present]:
        log.warning("The rate is not promised for classes with none held out: %s.", listing(absent))


def report_outlook(model: OpenSetClassifier) -> None:
    outlook = outlook_of(model)
    (log.warning if catches_little(outlook) else log.info)("%s", "\n".join(outlook["lines"]))


def info(model: OpenSetClassifier | StrPath) -> dict[str, Any]:
    """The settings of a model, and the figures of each class."""
    model = load_classifier(model, device="cpu")
    record, head, count = model.record, model.pipeline.head, independent_examples(model)
    setting, scaling = head.chosen_setting(), model.pipeline.scaling

    def word_limit(feature: int, limit: float) -> str:
        return model.modality.word_limit(
            feature, scaling.undo(feature, limit) if scaling else limit
        )

    return {
        **model.version,
        "verdict": outlook_of(model),
        "format": FORMAT_VERSION,
        "config": model.config.for_file(),
        "preprocessing": record.preprocessing and asdict(record.preprocessing),
        "features": model.modality.feature_names,
        "setting": {setting.name: as_decimal(setting.value)} if setting else {},
        "rules": head.rules(model.classes, word_limit),
        "reject_rate": model.reject_rate,
        "lowest_rate": model.lowest_rate,
        "independent_examples": count,
        "rate_range": list(rate_range(model.reject_rate, count))
        if model.config.threshold == "calibrated"
        else None,
        "classes": class_figures(model),
        "catch_all_examples": model.examples.class_sizes(len(model.classes) + 1)[-1],
        "held_out_classes": model.history.unknown_classes,
        "splits": model.examples.split_sizes(),
        "field_examples": round(float(model.examples.weights[model.examples.from_field].sum())),
    }
