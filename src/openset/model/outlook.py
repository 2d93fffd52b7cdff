"""The verdict on a model: what its user can expect of it, and what would help most.

In the code a verdict is the answer for one input, so this one is called the outlook.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import median
from typing import TypedDict

import numpy as np
from scipy.special import betaincinv, stdtrit

from openset.model.class_figures import ClassFigures, class_figures
from openset.model.classifier import OpenSetClassifier
from openset.runtime.messages import listing
from openset.stages.leaving_out import LeftOut

_LITTLE = 1 / 3  # of a new class, caught
_GOOD_CATCH = 0.8
_GOOD_ACCURACY = 0.97
_WEAK_ACCURACY = 0.9
_MOST_WEAK = 3
_FEW_EXAMPLES = 20
# A few scenes, such as a clip's, show too little of how a class varies to estimate the catch.
_LEAST_INDEPENDENT = 19
_SUSPECT_SHARE = 0.012
_TYPICAL_ERRORS = 0.2  # the least share of the errors that must look typical
_MOST_ERRORS = 0.2  # a weaker model says little about the labels
# The spreads below are of arcsin(sqrt(share)), whose noise is the same at every share. They were
# chosen on the training images of five data sets.
_USUAL_SPREAD = 0.33  # between classes
_PRIOR_CLASSES = 4
_METHOD_ERROR = 0.15
# A network that trained on the left-out classes sets them further apart than it would a new one.
# Its estimate is lowered by this factor, and is less sure.
_TRAINED = 0.75
_TRAINED_ERROR = 0.22


class Outlook(TypedDict):
    accuracy: float | None
    accuracy_range: list[float] | None
    catch: float | None
    catch_range: list[float] | None
    catch_by_class: dict[str, float]  # of each known class, when it was left out
    weakest: list[str]
    advice: str
    lines: list[str]  # all of it in words


def outlook_of(model: OpenSetClassifier) -> Outlook:
    figures, by_class = class_figures(model), catch_by_class(model, model.history.left_out)
    catch = float(np.mean(list(by_class.values()))) if by_class else None
    accuracy, accuracy_range = _accuracy(model)
    measured = {name: c["accuracy"] for name, c in figures.items() if c["accuracy"] is not None}
    weak = sorted((n for n in measured if measured[n] < _WEAK_ACCURACY), key=measured.__getitem__)
    outlook = Outlook(
        accuracy=accuracy,
        accuracy_range=accuracy_range,
        catch=catch,
        catch_range=_catch_range(model, by_class) if by_class else None,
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
    outlook["lines"] = [line for line in (*lines, advice) if line]
    return outlook


def catches_little(outlook: Outlook) -> bool:
    return outlook["catch"] is not None and outlook["catch"] < _LITTLE


def catch_by_class(model: OpenSetClassifier, left_out: Sequence[LeftOut]) -> dict[str, float]:
    """At the model's present threshold, from the least."""
    if model.calibration.independent_examples < _LEAST_INDEPENDENT:
        return {}
    shares = {one.name: one.rejected for one in left_out}
    if model.config.threshold == "calibrated":
        threshold = model.calibration.threshold(model.reject_rate)
        shares = {one.name: float(np.mean(np.array(one.scores) > threshold)) for one in left_out}
    if model.history.backbone_trained:
        shares = {n: math.sin(_TRAINED * math.asin(s**0.5)) ** 2 for n, s in shares.items()}
    return dict(sorted(shares.items(), key=lambda pair: pair[1]))


def _catch_range(model: OpenSetClassifier, by_class: Mapping[str, float]) -> list[float]:
    """For the mean over as many new classes as were left out."""
    shares, count = np.array(list(by_class.values())), len(by_class)
    freedom = count - 1 + _PRIOR_CLASSES
    squares = count * np.arcsin(np.sqrt(shares)).var() + _PRIOR_CLASSES * _USUAL_SPREAD**2
    error = _TRAINED_ERROR if model.history.backbone_trained else _METHOD_ERROR
    reach = stdtrit(freedom, 0.95) * math.sqrt(2 * squares / freedom / count + error**2)
    # A few classes may happen to hold no pair that looks alike, or nothing else. So each end
    # counts one more class, which was never caught or always.
    means = (shares.sum() + np.array([0, 1])) / (count + 1)
    angles = np.arcsin(np.sqrt(means)) + np.array([-reach, reach])
    low, high = np.sin(angles.clip(0, np.pi / 2)) ** 2
    return [float(low), float(high)]


def _accuracy(model: OpenSetClassifier) -> tuple[float | None, list[float] | None]:
    """Of the held-out examples, with Jeffreys's 95% interval for as many as are independent."""
    if len(model.classes) < 2:
        return None, None
    calibration = model.calibration
    share = int((calibration.labels == calibration.nearest).sum()) / len(calibration.labels)
    count = calibration.independent_examples
    low, high = betaincinv(share * count + 0.5, (1 - share) * count + 0.5, [0.025, 0.975])
    return share, [min(float(low), share), max(float(high), share)]


def _about(share: float, ends: list[float]) -> str:
    return "about {:.0%} ({:.0%} to {:.0%})".format(share, *ends)


def _accuracy_line(outlook: Outlook) -> str:
    if outlook["accuracy"] is None or outlook["accuracy_range"] is None:
        return ""
    share = _about(outlook["accuracy"], outlook["accuracy_range"])
    return f"Leaving rejection aside, it should name {share} of known inputs rightly."


def _catch_line(outlook: Outlook) -> str:
    if outlook["catch"] is None or outlook["catch_range"] is None:
        return (
            "There is no estimate of how much of a new class it would catch. "
            "To measure that, run `openset evaluate` on data with a class that it lacks."
        )
    share = _about(outlook["catch"], outlook["catch_range"])
    if catches_little(outlook):
        return f"Do not count on it to notice a new, similar class: it would catch only {share}."
    return f"Of a new, similar class it would catch {share}."


def _advice(
    model: OpenSetClassifier, outlook: Outlook, figures: Mapping[str, ClassFigures]
) -> tuple[str, str]:
    """A key, and the sentence."""
    calibration, history = model.calibration, model.history
    if suspects := _suspect_labels(model):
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
    if model.encoder.has_network and len(sizes) > 2 and not history.backbone_chosen:
        is_own = model.config.mode == "scratch" or model.config.weights
        how = "`--backbone auto`" + (", and without `--mode` or `--weights`" if is_own else "")
        return "backbone", f"What would help most: try other networks, with {how}."
    if (
        model.encoder.has_network
        and not history.backbone_trained
        and usual >= _FEW_EXAMPLES
        and len(sizes) > 1
    ):
        return "finetune", "What would help most: train the network too, with `--mode finetune`."
    names = listing(outlook["weakest"]) or "each class"
    return "more-examples", f"What would help most: more examples of {names}."


def _suspect_labels(model: OpenSetClassifier) -> int:
    """How many held-out examples look mislabelled, or 0 where being hard would explain them.

    A hard example looks unfamiliar, and a mislabelled one like a typical member of another class.
    """
    calibration = model.calibration
    is_wrong = calibration.labels != calibration.nearest
    # Next to a class with a looser threshold of its own, much looks typical.
    is_typical = calibration.scores <= calibration.scores.median()
    is_typical &= ~model.pipeline.class_offsets.applies_to(calibration.nearest)
    suspects = calibration.labels[is_wrong & is_typical]
    are_many = len(suspects) >= max(
        _SUSPECT_SHARE * len(is_wrong), _TYPICAL_ERRORS * int(is_wrong.sum())
    )
    # Those of one or two classes are more likely a pair that looks alike.
    are_spread = len(suspects.unique()) >= min(3, len(model.classes))
    is_able = int(is_wrong.sum()) <= _MOST_ERRORS * len(is_wrong)
    return len(suspects) if are_many and are_spread and is_able else 0
