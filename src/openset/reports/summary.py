"""What users are told of a model: `info`, its calibration, and the verdict on it.

In the code a verdict is the answer for one input, so the verdict on a model is its outlook.
"""

from collections.abc import Mapping
from dataclasses import asdict
from statistics import median
from typing import Any, TypedDict

import numpy as np

from openset.data.tables.modality import Tables
from openset.measuring.held_out import (
    ClassFigures,
    catch_by_class,
    class_figures,
    class_rates_of,
    held_out_accuracy,
    independent_examples,
    rate_range,
    suspect_labels,
)
from openset.model.classifier import OpenSetClassifier, load_classifier
from openset.model.file import FORMAT_VERSION
from openset.model.predictor import as_decimal
from openset.runtime.files import StrPath
from openset.runtime.messages import counted, listing, log, percent

_LITTLE = 1 / 3  # of a new class, caught
_MOSTLY = 0.5
_GOOD_CATCH = 0.8
_GOOD_ACCURACY = 0.97
_WEAK_ACCURACY = 0.9
_MOST_WEAK, _MOST_MISSED = 3, 5
# With fewer in a class, or independent ones in all, no trained network is likely to win.
_FEW_EXAMPLES, _FEW_INDEPENDENT = 20, 100


class Outlook(TypedDict):
    accuracy: float | None
    accuracy_range: list[float] | None
    catch: float | None
    catch_by_class: dict[str, float]  # of each known class, when it was left out
    mostly_missed: list[str]  # of those classes, from the least caught
    weakest: list[str]
    advice: str
    lines: list[str]  # all of it in words


def outlook_of(model: OpenSetClassifier, *, advises: bool = True) -> Outlook:
    """Unless it `advises`, its lines leave out the advice, which names commands."""
    figures, by_class = class_figures(model), catch_by_class(model, model.history.left_out)
    catch = float(np.mean(list(by_class.values()))) if by_class else None
    accuracy, accuracy_range = held_out_accuracy(model)
    measured = {name: c["accuracy"] for name, c in figures.items() if c["accuracy"] is not None}
    weak = sorted((n for n in measured if measured[n] < _WEAK_ACCURACY), key=measured.__getitem__)
    outlook = Outlook(
        accuracy=accuracy,
        accuracy_range=accuracy_range,
        catch=catch,
        mostly_missed=[name for name, share in by_class.items() if share <= _MOSTLY],
        catch_by_class=by_class,
        weakest=weak[:_MOST_WEAK],
        advice="",
        lines=[],
    )
    outlook["advice"], advice = _advice(model, outlook, figures)
    lines = [_accuracy_line(outlook), _catch_line(outlook)]
    lines = lines[::-1] if catches_little(outlook) else lines
    if weak:
        shares = (f"{name} ({measured[name]:.0%} rightly named)" for name in outlook["weakest"])
        lines.append(f"Its weakest {'classes are' if weak[1:] else 'class is'} {listing(shares)}.")
    outlook["lines"] = [line for line in (*lines, advice * advises) if line]
    return outlook


def catches_little(outlook: Outlook) -> bool:
    return outlook["catch"] is not None and outlook["catch"] < _LITTLE


def _about(share: float, ends: list[float]) -> str:
    return "about {:.0%} ({:.0%} to {:.0%})".format(share, *ends)


def _accuracy_line(outlook: Outlook) -> str:
    if outlook["accuracy"] is None or outlook["accuracy_range"] is None:
        return ""
    share = _about(outlook["accuracy"], outlook["accuracy_range"])
    return f"If it had to choose a class, it would be right for {share} of known inputs."


def _catch_line(outlook: Outlook) -> str:
    if outlook["catch"] is None:
        return (
            "There is no estimate of how much of a new class it would catch. "
            "To measure that, run `openset evaluate` on data with a class that it lacks."
        )
    tried, missed = len(outlook["catch_by_class"]), outlook["mostly_missed"]
    warning = "Do not count on it to notice a new, similar class. " * catches_little(outlook)
    which = f" It mostly missed {listing(missed, _MOST_MISSED)}." if 0 < len(missed) < tried else ""
    return (
        f"{warning}Of {counted(tried, 'known class')} that were each left out as if new, it mostly "
        f"caught {tried - len(missed) or 'none'}, and {outlook['catch']:.0%} of all their examples."
        f"{which}"
    )


def _advice(
    model: OpenSetClassifier, outlook: Outlook, figures: Mapping[str, ClassFigures]
) -> tuple[str, str]:
    """A key, and the sentence."""
    calibration, history = model.calibration, model.history
    if suspects := suspect_labels(model):
        return "audit", (
            f"What would help most: check the labels with `openset audit`. {suspects:,} held-out "
            "examples look like typical members of another class."
        )
    sizes = {name: c["examples"] for name, c in figures.items() if not c["described"]}
    usual = median(sizes.values())
    thin = [name for name in outlook["weakest"] if sizes.get(name, usual) < usual / 2]
    if thin:
        return "more-examples", f"What would help most: more examples of {listing(thin)}."
    if calibration.independent_examples < 1 / model.config.reject_rate:
        return "more-examples", (
            "What would help most: more examples of each class, taken on other occasions."
        )
    if (outlook["catch"] or 0) >= _GOOD_CATCH and (outlook["accuracy"] or 1) >= _GOOD_ACCURACY:
        return "none", ""
    if model.encoder.has_network and len(sizes) > 2:
        may_train = not (history.backbone_trained or history.mode_chosen) and usual >= _FEW_EXAMPLES
        if may_train and calibration.independent_examples >= _FEW_INDEPENDENT:
            both = "" if history.backbone_chosen or model.config.weights else " --backbone auto"
            how = f"`--mode auto{both}`"
            return "mode", f"What would help most: try training the network, with {how}."
        if not history.backbone_chosen:
            is_named = model.config.mode == "scratch" and not history.mode_chosen
            is_own = is_named or model.config.weights
            how = "`--backbone auto`" + (", and without `--mode` or `--weights`" if is_own else "")
            return "backbone", f"What would help most: try other networks, with {how}."
    names = listing(outlook["weakest"]) or "each class"
    return "more-examples", f"What would help most: more examples of {names}."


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
    for name, own in class_rates_of(model).items():
        rate, examples = (
            percent(own["rate"]),
            counted(own["independent_examples"], "independent example"),
        )
        if ends := own["rate_range"]:
            message = "%s rejects about %s of its own. That rests on %s, so it may be %s to %s."
            log.info(message, name, rate, examples, *map(percent, ends))
        else:
            log.warning("The rate of %s for %s cannot be promised on %s.", rate, name, examples)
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
        "class_rates": class_rates_of(model),
        "classes": class_figures(model),
        "catch_all_examples": model.examples.class_sizes(len(model.classes) + 1)[-1],
        "held_out_classes": model.history.unknown_classes,
        "splits": model.examples.split_sizes(),
        "field_examples": round(float(model.examples.weights[model.examples.from_field].sum())),
    }
