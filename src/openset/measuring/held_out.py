"""What a model's held-out examples say of its accuracy, its true reject rate and its catch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
import torch
from scipy.special import betaincinv
from torch import Tensor

from openset.data.splits import Origin, Role
from openset.model.classifier import OpenSetClassifier
from openset.stages.class_rates import class_table
from openset.stages.leave_classes_out import LeftOut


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


class ClassRate(TypedDict):
    rate: float  # that was asked for
    independent_examples: int
    rate_range: list[float] | None  # None where those are too few for the rate


def class_rates_of(model: OpenSetClassifier) -> dict[str, ClassRate]:
    figures = {}
    for label, name in enumerate(model.classes):
        if rate := model.config.class_rates.get(name):
            own = class_table(model.pipeline, model.stored, label)
            count = own.independent_examples if own else 0
            ends = [*rate_range(rate, count)] if rate * (count + 1) > 1 - 1e-4 else None
            figures[name] = ClassRate(rate=rate, independent_examples=count, rate_range=ends)
    return figures


def rate_range(rate: float, count: int) -> tuple[float, float]:
    """Where the true reject rate lies, 19 times in 20, given how few examples set the threshold.

    With the threshold at the k-th highest of n scores, the true rate follows Beta(k, n + 1 - k).
    """
    rank = max(1, min(count, math.floor(rate * (count + 1) + 1e-4)))
    low, high = betaincinv(rank, count + 1 - rank, [0.025, 0.975])
    return float(low), float(high)


@dataclass(frozen=True)
class EstimateTuning:
    """`trained` was chosen on the training images of five data sets. The rest are judgements."""

    # A few scenes, such as a clip's, show too little of how a class varies to estimate the catch.
    least_independent: int = 19
    suspect_share: float = 0.012
    typical_errors: float = 0.2  # the least share of the errors that must look typical
    most_errors: float = 0.2  # a weaker model says little about the labels
    # A network that trained on the left-out classes sets them further apart than it would a new
    # one. So the arcsine of the root of each share is lowered by this factor.
    trained: float = 0.75


TUNED = EstimateTuning()


def catch_by_class(model: OpenSetClassifier, left_out: Sequence[LeftOut]) -> dict[str, float]:
    """At the model's present threshold, from the least."""
    if model.calibration.independent_examples < TUNED.least_independent:
        return {}
    shares = {one.name: one.rejected for one in left_out}
    if model.config.threshold == "calibrated":
        threshold = model.calibration.threshold(model.reject_rate)
        shares = {one.name: float(np.mean(np.array(one.scores) > threshold)) for one in left_out}
    if model.history.backbone_trained:
        shares = {n: math.sin(TUNED.trained * math.asin(s**0.5)) ** 2 for n, s in shares.items()}
    return dict(sorted(shares.items(), key=lambda pair: pair[1]))


def held_out_accuracy(model: OpenSetClassifier) -> tuple[float | None, list[float] | None]:
    """Of the held-out examples, with Jeffreys's 95% interval for as many as are independent."""
    if len(model.classes) < 2:
        return None, None
    calibration = model.calibration
    share = int((calibration.labels == calibration.nearest).sum()) / len(calibration.labels)
    count = calibration.independent_examples
    low, high = betaincinv(share * count + 0.5, (1 - share) * count + 0.5, [0.025, 0.975])
    return share, [min(float(low), share), max(float(high), share)]


def suspect_labels(model: OpenSetClassifier) -> int:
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
        TUNED.suspect_share * len(is_wrong), TUNED.typical_errors * int(is_wrong.sum())
    )
    # Those of one or two classes are more likely a pair that looks alike.
    are_spread = len(suspects.unique()) >= min(3, len(model.classes))
    is_able = int(is_wrong.sum()) <= TUNED.most_errors * len(is_wrong)
    return len(suspects) if are_many and are_spread and is_able else 0
