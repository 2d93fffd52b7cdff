"""A changed camera moves every input. A new class leaves the accepted ones where they were."""

from typing import Literal

import torch
from torch import Tensor

from openset.vectors.geometry import unit

Cause = Literal["camera", "new-class", "unclear", "unreadable"]
_LEAST_ACCEPTED = 10
_MOVED = 0.25
# Of inputs that are nearly all rejected: how many classes they must be spread over, as a share of
# those that the model has, to be its own classes through another camera.
_SPREAD = 0.6


def find_cause(
    residuals: Tensor, flagged: Tensor, nearest: Tensor, n_classes: int
) -> tuple[Cause, float | None]:
    """`residuals` lead from each input's nearest class to it.

    Also gives how far the accepted have moved, as a share of the way that the rejects have.
    """
    if (~flagged).sum() < _LEAST_ACCEPTED:
        shares = nearest.bincount() / len(nearest)
        spread = float(1 / shares.square().sum()) / min(n_classes, len(nearest) / 2)
        return "camera" if spread > _SPREAD and n_classes > 2 else "unclear", None
    rejects = residuals[flagged]
    # Each reject is measured along the others' direction: along its own, noise would count too.
    theirs = (rejects * unit(rejects.sum(0) - rejects)).sum(1).median()
    ours = (residuals[~flagged] @ unit(rejects.sum(0))).median()
    moved = float((ours / theirs.clamp_min(torch.finfo().eps)).clamp(0, 1))
    return "camera" if moved > _MOVED else "new-class", moved
