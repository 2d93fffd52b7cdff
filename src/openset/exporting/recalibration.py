"""How DATA gives a model a threshold for new embeddings, such as a quantised backbone's."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from openset.data.sample import Array, Checked
from openset.data.splits import Origin, Role, is_from_field
from openset.errors import OpenSetError
from openset.measuring.duplicates import NEW, DuplicateIndex
from openset.measuring.labelled import report_seen
from openset.metrics.figures import UNKNOWN
from openset.model.classifier import OpenSetClassifier
from openset.model.seen_examples import SeenExamples
from openset.runtime.messages import log
from openset.updating.new_examples import groups_of, in_open_groups
from openset.updating.refitting import calibrate_again, fit_again, unfitted_copy

# With fewer examples expected above it, a new threshold would be less sure than the old one.
_LEAST_REJECTS = 2


@dataclass
class Recalibration:
    """The pictures of DATA that set the new threshold, and their roles."""

    rows: list[int]
    matches: Tensor  # their rows in the model's record
    roles: Array
    origins: Array
    replaced: Tensor | None  # a mask of the model's examples; None if the pictures are all new

    def apply(
        self,
        old: OpenSetClassifier,
        pictures: Sequence[Checked],
        labels: Tensor,
        embeddings: Tensor,
        shift: float,
    ) -> OpenSetClassifier:
        """The tensors cover all of DATA. `shift` is what the new embeddings add to a high score."""
        used = [pictures[row] for row in self.rows]
        labels, embeddings = labels[self.rows], embeddings[self.rows]
        groups = groups_of(old, used, embeddings, labels)
        groups = old.examples.with_named_groups(self.matches, groups)
        record = SeenExamples.of(used, labels, groups, self.roles, self.origins)
        record = record.with_embeddings(embeddings)
        if self.replaced is None:
            new = deepcopy(old)
            new.pipeline.shift_thresholds(shift)
            # These pictures may not be from the field, so they replace no field examples.
            is_enough = len(groups.unique()) * old.config.reject_rate >= _LEAST_REJECTS
            if is_enough and not old.examples.from_field.any():
                calibrate_again(new, old.examples.with_new_field(record))
            else:
                log.info("The thresholds only follow the shift in these images' scores.")
            return new
        new = unfitted_copy(old, old.config)
        new.pipeline.keep_trained_layer(old.pipeline)
        fit_again(new, SeenExamples.join([old.examples[~self.replaced], record]))
        if old.examples.from_field.any() and not record.from_field.any():
            # An older format did not say which pictures were from the field.
            new.pipeline.calibration.also_hold_for(old.pipeline.calibration, old.config.reject_rate)
        return new


def choose_recalibration(
    model: OpenSetClassifier, pictures: Sequence[Checked], labels: Tensor
) -> Recalibration:
    """Plans a new fit if DATA has all the examples, or all field ones, and else a calibration."""
    record = model.examples
    duplicates = DuplicateIndex(record)
    matches = duplicates.rows_of(pictures, labels)
    is_new = matches == NEW
    needed = record.used & record.hashed
    absent = needed & ~duplicates.found(pictures, matches)
    roles = record.roles[matches].masked_fill(is_new | (labels == UNKNOWN), Role.SET_ASIDE)
    origins = record.origins[matches]

    def of(mask: Tensor, replaced: Tensor) -> Recalibration:
        rows = (mask & (roles > 0)).nonzero()[:, 0]
        uses = roles[rows].numpy(), origins[rows].numpy()
        return Recalibration(rows.tolist(), matches[rows], *uses, replaced)

    if not absent.any():
        log.info("This is the training data, so the fit is made again with the same splits.")
        return of(roles > 0, ~record.synthetic)
    if (needed & record.from_field).any() and not (absent & record.from_field).any():
        log.info("These are the model's field examples, so it is calibrated on them again.")
        return of(is_from_field(origins), record.from_field)

    known = (labels != UNKNOWN) & (labels < len(model.classes))
    if not known.any():
        raise OpenSetError("the data has none of the model's classes")
    if not (known & is_new).any():
        or_field = ", all from the field" if (needed & record.from_field).any() else ""
        raise OpenSetError(
            f"the data has no new image to calibrate on, and lacks {int(absent.sum()):,} of those "
            f"that the model was trained, calibrated or taught on; give all of them{or_field}, "
            "or new ones"
        )
    report_seen(int((known & ~is_new).sum()), int(known.sum()))
    row_of = {pictures[row].sample: row for row in (known & is_new).nonzero()[:, 0].tolist()}
    usable = in_open_groups(model, [pictures[row] for row in row_of.values()], Role.CALIBRATE)
    rows = [row_of[picture.sample] for picture in usable]
    role, origin = (np.full(len(rows), value) for value in (Role.CALIBRATE, Origin.FIELD))
    return Recalibration(rows, matches[rows], role, origin, None)
