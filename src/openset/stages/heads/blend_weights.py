"""How much each view of the blend counts. No one mix suits all data, so three are interpolated."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from openset.config.options import BlendOptions
from openset.stages.stage import Task


class Weights(NamedTuple):
    """In the order of the head's views."""

    logit: float = 0
    reach: float = 0
    distance: float = 0
    angle: float = 0
    boundary: float = 0
    length: float = 0
    neighbour: float = 0


MANY_CLASSES = Weights(logit=1, reach=1, distance=0.5, angle=3)
# A few means span little of a pretrained space, so the examples themselves add more. Chosen on the
# training images of the signs, ETH-80, CIFAR-100, Omniglot and Grocery.
FEW_CLASSES = MANY_CLASSES._replace(neighbour=2.5, distance=1.0, angle=3.5)
# A network that has seen thousands of each class answers strongly only to what it knows. One that
# has seen dozens answers to anything, and only the direction of its answer tells.
WELL_TRAINED = Weights(logit=1, boundary=2, length=1)
_FEW_TO_MANY_CLASSES = 10, 30
_FEW_TO_MANY_EXAMPLES = 500, 2500


def choose_weights(options: BlendOptions, task: Task) -> Tensor:
    """If the user gives any weight, the others are those for many classes."""
    given = {name: getattr(options, f"{name}_weight") for name in Weights._fields}
    given = {name: weight for name, weight in given.items() if weight is not None}
    if given or not task.metric.is_angular:
        return torch.tensor(MANY_CLASSES._replace(**given))
    few, many, trained = map(torch.tensor, (FEW_CLASSES, MANY_CLASSES, WELL_TRAINED))
    if task.trained_per_class:
        return many.lerp(trained.float(), _how_far(task.trained_per_class, _FEW_TO_MANY_EXAMPLES))
    return few.lerp(many, _how_far(task.n_classes, _FEW_TO_MANY_CLASSES))


def _how_far(count: int, ends: tuple[int, int]) -> float:
    """From 0 at the first to 1 at the second, on a logarithmic scale."""
    return float(np.interp(math.log(max(count, 1)), np.log(ends), (0, 1)))
