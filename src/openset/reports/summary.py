"""`info`: what a model is, in plain values."""

from dataclasses import asdict
from typing import Any

from openset.data.tables.modality import Tables
from openset.measuring.held_out import class_figures, independent_examples, rate_range
from openset.model.classifier import OpenSetClassifier
from openset.model.file import FORMAT_VERSION
from openset.model.opening import load_classifier
from openset.model.predictor import as_decimal
from openset.reports.outlook import outlook_of
from openset.runtime.files import StrPath


def info(model: OpenSetClassifier | StrPath) -> dict[str, Any]:
    """Describe a model, given as an object or a path.

    Returns:
        What `openset info --json` prints: the verdict, the settings and each class's figures.

    Example:
        >>> openset.info("photos.ckpt")["classes"]["cat"]["rejected"]
    """
    model = load_classifier(model, device="cpu")
    record, head, count = model.record, model.pipeline.head, independent_examples(model)
    setting, scaling = head.chosen_setting(), model.pipeline.scaling

    def word_limit(feature: int, limit: float) -> str:
        if not isinstance(table := model.modality, Tables):
            return f"feature {feature} <= {limit:.5g}"
        return table.word_limit(feature, scaling.undo(feature, limit) if scaling else limit)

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
