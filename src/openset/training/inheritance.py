"""What a run takes over from the record of the model whose backbone it reuses."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from openset.classifier import OpenSetClassifier
from openset.data.names import CATCH_ALL
from openset.data.sample import Array
from openset.data.splits import SPLIT_NAMES, Origin, Role
from openset.data.survey import Picture
from openset.example_record import NO_CLASS, ExampleRecord
from openset.messages import counted, log
from openset.recognising import NEW, Recogniser

UNDECIDED = -1


class Inheritance:
    """The source's examples, matched to the pictures of the new run."""

    def __init__(
        self,
        source: OpenSetClassifier,
        classes: Sequence[str],
        pictures: Sequence[Picture],
        labels: Array,
    ) -> None:
        self._record = record = source.examples[~source.examples.synthetic].relabelled(
            [*source.classes, CATCH_ALL], [*classes, CATCH_ALL]
        )
        recogniser = Recogniser(record)
        self._rows = recogniser.rows_of(pictures, torch.from_numpy(labels))
        self._in_data = recogniser.found(pictures, self._rows)
        self._field = record.from_field & ((record.roles & Role.CALIBRATE) > 0)
        # The roles that these rows had when the backbone trained are theirs for good.
        self._bound = record.hashed & ~record.cross_validated & ~self._field
        self._bound &= source.history.backbone_trained

    def origins(self) -> Array:
        return np.where(self._of_pictures(self._field), Origin.FIELD, Origin.TRAINING)

    def roles(self, groups: Array) -> Array:
        """A picture keeps its role, and a new one takes its group's."""
        roles = np.where(self._of_pictures(self._bound), self._record.roles[self._rows], UNDECIDED)
        bound = self._record[self._bound]
        known_groups = np.concatenate([groups, bound.groups])
        known_roles = np.concatenate([roles, bound.roles])
        for role in SPLIT_NAMES:
            roles[(roles == UNDECIDED) & np.isin(groups, known_groups[known_roles == role])] = role
        return roles

    def carried(self, *, frozen: bool) -> ExampleRecord:
        """The rows that stay in the record although their pictures are not in the data."""
        record = self._record
        field = self._field & ~self._in_data & ((record.labels != NO_CLASS) | record.hashed)
        listed = self._field & record.hashed
        if listed.any() and self._in_data[listed].all():
            field[:] = False  # an older format stored their embeddings apart from their hashes
        count = round(float(record.weights[field & (record.labels != NO_CLASS)].sum()))
        parts = [record[self._bound & ~self._in_data].without_embeddings()]
        if count and frozen:
            log.info("Keeping the calibration on %s from the field.", counted(count, "example"))
            gone = record.labels == NO_CLASS
            parts += [record[field & ~gone], record[field & gone].without_embeddings()]
        elif count:
            log.warning(
                "Training the backbone outdates the calibration on %s from the field. "
                "Run `openset calibrate` on them again.",
                counted(count, "example"),
            )
        return ExampleRecord.join(parts)

    def _of_pictures(self, mask: Tensor) -> Array:
        return (mask[self._rows] & (self._rows != NEW)).numpy()
