"""A reject rate for one class, as a shift of the scores of the inputs that are named as it.

The table of p-values stays as it is, so every other class keeps its rate.
"""

from collections.abc import Mapping

import torch

from openset.stages.calibration import Calibration
from openset.stages.examples import Examples
from openset.stages.pipeline import Pipeline

_FAR = 1e3  # beyond every threshold


def clear_class_rates(pipeline: Pipeline) -> None:
    if len(shifts := pipeline.class_offsets.shifts):
        _shift_held_out(pipeline.calibration, shifts)
        pipeline.class_offsets.shifts = shifts.new_empty(0)


def set_class_rates(pipeline: Pipeline, examples: Examples, rates: Mapping[int, float]) -> None:
    """`rates` are by label. A class with too few examples for its rate comes as near as it can."""
    clear_class_rates(pipeline)
    if not rates:
        return
    common = pipeline.calibration.threshold(pipeline.config.reject_rate)
    shifts = torch.zeros(pipeline.task.n_classes)
    for label, rate in rates.items():
        if (own := class_table(pipeline, examples, label)) is None:
            continue
        threshold = min(own.threshold(rate), float(own.steps[own.steps < _FAR].amax()))
        # The highest of a few scores is no loose threshold, so it must not tighten the common one.
        is_loose = rate < min(own.lowest_rate, pipeline.config.reject_rate)
        # A row at the threshold is accepted, and must stay so after rounding.
        shifts[label] = (max(threshold, common) if is_loose else threshold) - common + 1e-5
    pipeline.class_offsets.shifts = shifts.to(pipeline.device)
    _shift_held_out(pipeline.calibration, -pipeline.class_offsets.shifts)


def class_table(pipeline: Pipeline, examples: Examples, label: int) -> Calibration | None:
    """The p-values of the class's own held-out rows, before any shift. None if none is named so.

    A misnamed row keeps its verdict whatever the shift, and counts towards the rate if rejected.
    """
    table, shifts = pipeline.calibration, pipeline.class_offsets.shifts.cpu()
    rows = (table.labels == label).cpu()
    scores, is_named = table.scores.cpu()[rows], table.nearest.cpu()[rows] == label
    if not is_named.any():
        return None
    rejected = table.rejected_rows(pipeline.config.reject_rate).cpu()[rows]
    unshifted = scores + (shifts[label] if len(shifts) else 0)
    scores = torch.where(is_named, unshifted, torch.where(rejected, _FAR, unshifted.min()))
    groups = examples.groups[examples.calibration_rows() & (examples.labels == label)]
    own, zeros = Calibration(), torch.zeros(len(scores), dtype=torch.long)
    own.fit(scores, zeros, zeros, min(len(groups.unique()), len(scores)) or len(scores))
    return own


def _shift_held_out(table: Calibration, shifts: torch.Tensor) -> None:
    table.keep_rows(table.scores + shifts[table.nearest], table.labels, table.nearest)
