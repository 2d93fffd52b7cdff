"""Sets a pipeline's thresholds from the scores of held-out rows."""

from typing import NamedTuple

import torch
from torch import Tensor

from openset.stages.calibration import Calibration
from openset.stages.class_offsets import (
    SHARED,
    ClassOffsets,
    added_classes,
    assign_strata,
    enlarged_classes,
    largest_shared,
    thin_classes,
    wide_classes,
)
from openset.stages.examples import Examples
from openset.stages.pipeline import Pipeline


class HeldOut(NamedTuple):
    """What a fit that never saw them made of some of the examples."""

    rows: Tensor
    scores: Tensor  # before the class's offset
    nearest: Tensor

    def take(self, mask: Tensor) -> "HeldOut":
        return HeldOut(*(column[mask] for column in self))


def set_thresholds(pipeline: Pipeline, examples: Examples, held_out: HeldOut) -> None:
    """From the held-out rows alone. The other examples say which classes are thin or added."""
    rows, broad, strata = _stratified(pipeline, examples, held_out)
    stratum = largest_shared(broad, rows)[0]
    common = _table(held_out, rows, strata[rows.labels] == stratum)
    pipeline.class_offsets = ClassOffsets()
    _fit_offsets(pipeline, held_out, rows, strata, common, but=stratum)

    # Each row gets the offset of its nearest class, as an input will. A wide class's rows count
    # here, so that the rate holds for the training mix even where many of them are misnamed.
    moved = held_out._replace(scores=pipeline.class_offsets(held_out.scores, held_out.nearest))
    pipeline.calibration = _table(moved, rows, broad[rows.labels] == stratum)
    pipeline.calibration.keep_rows(moved.scores, rows.labels, moved.nearest)


def move_thresholds(pipeline: Pipeline, examples: Examples, held_out: HeldOut) -> None:
    """Set the thresholds of the classes that these rows have. The other classes keep theirs."""
    table = pipeline.calibration
    others = ~torch.isin(table.labels, examples.labels[held_out.rows])
    if not others.any():
        set_thresholds(pipeline, examples, held_out)
        return
    rows, _, strata = _stratified(pipeline, examples, held_out)
    _fit_offsets(pipeline, held_out, rows, strata, table)
    kept = table.scores[others], table.labels[others], table.nearest[others]
    new = pipeline.class_offsets(held_out.scores, held_out.nearest), rows.labels, held_out.nearest
    table.keep_rows(*map(torch.cat, zip(kept, new, strict=True)))


def _stratified(
    pipeline: Pipeline, examples: Examples, held_out: HeldOut
) -> tuple[Examples, Tensor, Tensor]:
    """The held-out rows, and each class's stratum before and after the wide ones are set apart."""
    n_classes, rows = pipeline.task.n_classes, examples.without_embeddings()
    added, thin = added_classes(rows, n_classes), thin_classes(rows, n_classes)
    rows = rows[held_out.rows]
    broad = assign_strata(
        rows, added | enlarged_classes(rows, n_classes), thin, pipeline.config.reject_rate
    )
    strata = broad.clone()
    for stratum in SHARED.values():
        members = broad[rows.labels] == stratum
        for label in wide_classes(held_out.scores[members], rows[members]):
            strata[label] = label
    return rows, broad, strata


def _fit_offsets(
    pipeline: Pipeline,
    held_out: HeldOut,
    rows: Examples,
    strata: Tensor,
    common: Calibration,
    but: int | None = None,
) -> None:
    for stratum in set(strata[rows.labels].tolist()) - {but}:
        is_shared, members = stratum in SHARED.values(), strata[rows.labels] == stratum
        classes = torch.isin(torch.arange(len(strata)), rows.labels[members])
        # A misnamed row is beyond the reach of its class's offset, and would only raise that.
        named = members & (held_out.nearest == stratum)
        members = named if named.any() else members
        own = _table(held_out, rows, members)
        # A named cluster is tighter than the class that it stands for, so one class only loosens.
        pipeline.class_offsets.fit(classes, own, common, may_tighten=is_shared)


def _table(held_out: HeldOut, rows: Examples, mask: Tensor) -> Calibration:
    (_, scores, nearest), rows = held_out.take(mask), rows[mask]
    table = Calibration()
    table.fit(scores, rows.labels, nearest, len(rows.groups.unique()), rows.weights)
    return table
