"""What a run takes over from the record of the model whose backbone it reuses."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from openset.data.names import CATCH_ALL
from openset.data.sample import Array, Checked
from openset.data.splits import SPLIT_NAMES, Origin, Role
from openset.model.classifier import OpenSetClassifier
from openset.model.example_record import NO_CLASS, ExampleRecord
from openset.model.recognising import NEW, Recogniser
from openset.runtime.messages import counted, log
from openset.stages.geometry import in_chunks, unit

UNDECIDED = -1
_TWIN_COSINE = 1 - 1e-6


class Inheritance:
    """The source's examples, matched to the samples of the new run."""

    def __init__(
        self,
        source: OpenSetClassifier,
        classes: Sequence[str],
        samples: Sequence[Checked],
        labels: Array,
    ) -> None:
        names = [*source.classes, CATCH_ALL], [*classes, CATCH_ALL]
        self._record = record = source.examples[~source.examples.synthetic].relabelled(*names)
        recogniser = Recogniser(record)
        self._rows = recogniser.rows_of(samples, torch.from_numpy(labels))
        self._in_data = recogniser.found(samples, self._rows)
        self._calibrating_field = record.from_field & ((record.roles & Role.CALIBRATE) > 0)
        # What a backbone trained, tuned or calibrated on keeps that role for as long as it is used.
        self._fixed_role = record.hashed & ~record.cross_validated & ~self._calibrating_field
        self._fixed_role &= source.history.backbone_trained

    def groups(self, found: Array) -> Array:
        return self._record.with_named_groups(self._rows, torch.from_numpy(found)).numpy()

    def origins(self) -> Array:
        return np.where(self._of_samples(self._calibrating_field), Origin.FIELD, Origin.TRAINING)

    def roles(self, groups: Array) -> Array:
        """A sample keeps its role, and a new one takes its group's."""
        roles = np.where(
            self._of_samples(self._fixed_role), self._record.roles[self._rows], UNDECIDED
        )
        fixed = self._record[self._fixed_role]
        known_groups = np.concatenate([groups, fixed.groups])
        known_roles = np.concatenate([roles, fixed.roles])
        for role in SPLIT_NAMES:
            roles[(roles == UNDECIDED) & np.isin(groups, known_groups[known_roles == role])] = role
        return roles

    def carried(self, embeddings: Tensor | None, *, frozen: bool) -> ExampleRecord:
        """The rows that stay in the record although their samples are not in the data."""
        record, absent = self._record, ~self._in_data
        field = self._calibrating_field & absent & (record.labels != NO_CLASS)
        if embeddings is not None and (unhashed := field & ~record.hashed).any():
            # An older format stored no hash beside an embedding, so compare the embeddings.
            stored = unit(record[unhashed].embeddings)
            twins = in_chunks(lambda rows: (stored @ unit(rows).T).amax(1)[None], embeddings)
            field[unhashed.clone()] = twins.amax(0) < _TWIN_COSINE
        count = counted(round(float(record.weights[field].sum())), "example")
        if not frozen:
            if field.any():
                log.warning(
                    "Training the backbone outdates the calibration on %s from the field. "
                    "Run `openset calibrate` on them again.",
                    count,
                )
            trained_on = self._fixed_role & (record.roles != Role.CALIBRATE)
            return record[trained_on & absent].without_embeddings()
        if field.any():
            log.info("Keeping the calibration on %s from the field.", count)
        # The others lose their embeddings, but must still never count as new.
        seen = (self._fixed_role | self._calibrating_field) & absent & ~field & record.hashed
        return ExampleRecord.join([record[seen].without_embeddings(), record[field]])

    def _of_samples(self, mask: Tensor) -> Array:
        return (mask[self._rows] & (self._rows != NEW)).numpy()
