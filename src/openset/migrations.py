"""Brings a checkpoint of an earlier format up to date. No migration changes a verdict."""

from typing import Any

import torch
from torch import Tensor


def _add_blend_angle(record: dict[str, Any], state: dict[str, Tensor]) -> None:
    """The new view has no weight in a fitted head, and gets its setting at the next fit."""
    record["config"]["blend"]["angle_weight"] = 3.0
    head = "classifier.pipeline.head."
    if head + "view_weight" not in state:
        return
    state[head + "radius"] = torch.ones(len(state[head + "means"]))
    for name in (head + "view_mean", head + "view_weight"):
        if state[name].numel():  # empty in the middle of training
            state[name] = torch.cat([state[name], state[name].new_zeros(1)])


# Each changes the record and state dict of its format, in place, into those of the next.
MIGRATIONS = {1: _add_blend_angle}
