"""Why have the inputs drifted: has the camera changed, or has something new arrived?"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from torch import Tensor

from openset.data.sample import Array
from openset.monitoring.alarm import DRIFT
from openset.monitoring.looks import Change, can_compare, find_change
from openset.vectors.geometry import unit

Cause = Literal["camera", "new-class", "unclear", "unreadable"]


class Diagnosis(NamedTuple):
    cause: Cause
    change: Change | None = None
    # How far the accepted inputs have moved, as a share of the way that the rejects have moved.
    accepted_moved: float | None = None


def diagnose(
    residuals: Tensor,
    flagged: Tensor,
    nearest: Tensor,
    n_classes: int,
    looks: Array,
    references: Sequence[Array],
) -> Diagnosis:
    """A changed camera moves every input. A new class leaves the accepted inputs where they were.

    `residuals` lead from each input's nearest class mean to the input. `references` are the looks
    of the earlier inputs and of the model's examples.
    """
    moved, has_looks = _accepted_moved(residuals, flagged), can_compare(looks, references)
    n_shown = float(1 / (nearest.bincount() / len(nearest)).square().sum())
    spread = n_shown / min(n_classes, len(nearest) / 2) * (n_classes > 2)
    is_varied = spread > DRIFT.camera_spread or n_shown > DRIFT.varied_classes
    if has_looks and (change := find_change(looks, references, is_varied=is_varied)):
        return Diagnosis("camera", change, moved)
    if moved is not None and moved <= DRIFT.camera_shift:
        return Diagnosis("new-class", None, moved)
    if not has_looks:
        is_camera = spread > DRIFT.camera_spread or moved is not None
        return Diagnosis("camera" if is_camera else "unclear", None, moved)
    # The pictures look as before, so a stream that is all of one new kind may explain the move.
    if not is_varied:
        return Diagnosis("new-class", None, moved)
    return Diagnosis("camera" if spread > DRIFT.sure_spread else "unclear", None, moved)


def _accepted_moved(residuals: Tensor, flagged: Tensor) -> float | None:
    if (~flagged).sum() < DRIFT.min_accepted or not flagged.any():
        return None
    rejects = residuals[flagged]
    # Each reject is measured along the others' direction: along its own, noise would count too.
    of_rejects = (rejects * unit(rejects.sum(0) - rejects)).sum(1).median()
    of_accepted = (residuals[~flagged] @ unit(rejects.sum(0))).median()
    return float((of_accepted / of_rejects.clamp_min(1e-7)).clamp(0, 1))
