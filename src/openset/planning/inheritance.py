"""What a run takes over from the record of the model whose backbone it reuses."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from openset.config.schema import Config
from openset.data.names import CATCH_ALL, in_order
from openset.data.sample import Array, Checked
from openset.data.splits import SPLIT_NAMES, Origin, Role
from openset.errors import OpenSetError
from openset.measuring.duplicates import NEW, DuplicateIndex
from openset.model.classifier import OpenSetClassifier
from openset.model.seen_examples import NO_CLASS, SeenExamples
from openset.runtime.messages import counted, listing, log
from openset.stages.class_offsets import added_classes
from openset.vectors.geometry import in_chunks, unit

UNDECIDED = -1
_TWIN_COSINE = 1 - 1e-6


def learned_classes(source: OpenSetClassifier) -> list[str]:
    """Those that it got after training, from examples or from descriptions."""
    added = added_classes(source.examples.embedded, len(source.classes))
    # A file from the middle of training has no embeddings yet.
    return list(compress(source.classes, added.tolist())) if len(source.examples.embeddings) else []


def with_learned_classes(
    source: OpenSetClassifier, classes: list[str], left_out: Sequence[str], config: Config
) -> list[str]:
    """The data's classes, and those that the source learned, unless the user left them out."""
    wanted = config.known or source.classes
    kept = [name for name in learned_classes(source) if name in wanted and name not in left_out]
    kept = kept if set(classes) & set(source.classes) else []  # other data only borrows a backbone
    if lost := [name for name in source.classes if name not in {*classes, *kept, *left_out}]:
        log.warning("These classes of that model do not come along: %s.", listing(lost))
    return in_order({*classes, *kept})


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
        record = source.examples.relabelled(*names)
        # Real images replace a class's synthetic examples.
        has_images = torch.isin(record.labels, torch.from_numpy(labels))
        self._record = record = record[~(record.synthetic & has_images)]
        self._names = names[1]
        new = [label for label, name in enumerate(classes) if name not in source.classes]
        is_related = len(new) < len(classes)
        self._is_added = np.isin(labels, new) & is_related  # as if `learn` had added them
        self._learned = (record.origins == Origin.LEARNED) | record.synthetic
        self._learned &= (record.labels != NO_CLASS) & record.used & is_related
        duplicates = DuplicateIndex(record)
        self._rows = duplicates.rows_of(samples, torch.from_numpy(labels))
        self._in_data = duplicates.found(samples, self._rows)
        self._calibrating_field = record.from_field & ((record.roles & Role.CALIBRATE) > 0)
        # What a backbone trained, tuned or calibrated on keeps that role for as long as it is used.
        self._fixed_role = record.hashed & ~record.cross_validated & ~self._calibrating_field
        self._fixed_role &= source.history.backbone_trained
        self._unseen = (record.roles == Role.HELD_OUT) & source.history.calibrated_apart

    def groups(self, found: Array) -> Array:
        return self._record.with_named_groups(self._rows, torch.from_numpy(found)).numpy()

    def origins(self, *, frozen: bool) -> Array:
        learned = (self._of_samples(self._learned) | self._is_added) & frozen
        origins = np.where(learned, Origin.LEARNED, Origin.TRAINING)
        field = self._of_samples(self._calibrating_field)
        return np.where(field, self._record.origins[self._rows], origins)

    def roles(self, groups: Array, *, frozen: bool) -> Array:
        """A sample keeps its role, and a new one takes its group's."""
        roles = np.where(
            self._of_samples(self._fixed_role), self._record.roles[self._rows], UNDECIDED
        )
        fixed = self._record[self._fixed_role]
        known_groups = np.concatenate([groups, fixed.groups])
        known_roles = np.concatenate([roles, fixed.roles])
        for role in SPLIT_NAMES:
            roles[(roles == UNDECIDED) & np.isin(groups, known_groups[known_roles == role])] = role
        # A class's rejects, once learned, would loosen its threshold.
        rejects = self._of_samples(self._record.roles == Role.FIT | Role.REPORT) & frozen
        return np.where(rejects & (roles == UNDECIDED), Role.FIT | Role.REPORT, roles)

    def carried(self, embeddings: Tensor | None, *, frozen: bool) -> SeenExamples:
        """The rows that stay in the record although their samples are not in the data."""
        record, absent = self._record, ~self._in_data
        field = self._calibrating_field & absent & (record.labels != NO_CLASS)
        if embeddings is not None and (unhashed := field & ~record.hashed).any():
            # An older format stored no hash beside an embedding, so compare the embeddings.
            stored = unit(record[unhashed].embeddings)
            twins = in_chunks(lambda rows: (stored @ unit(rows).T).amax(1)[None], embeddings)
            field[unhashed.clone()] = twins.amax(0) < _TWIN_COSINE
        count = counted(round(float(record.weights[field].sum())), "example")
        learned = self._learned & absent
        if not frozen:
            self._refuse_to_lose(learned)
            if field.any():
                log.warning(
                    "Training the backbone outdates the calibration on %s from the field. "
                    "Run `openset calibrate` on them again.",
                    count,
                )
            trained_on = self._fixed_role & ((record.roles & Role.CALIBRATE) == 0)
            return record[trained_on & absent].without_embeddings()
        if field.any():
            log.info("Keeping the calibration on %s from the field.", count)
        if learned.any():
            names = listing(self._names[label] for label in record.labels[learned].unique())
            log.info("Keeping what that model learned of %s.", names)
        kept = field | learned | (self._unseen & absent)
        # The others lose their embeddings, but must still never count as new.
        seen = (self._fixed_role | self._calibrating_field) & absent & ~kept & record.hashed
        return SeenExamples.join([record[seen].without_embeddings(), record[kept]])

    def _refuse_to_lose(self, learned: Tensor) -> None:
        """Their embeddings are all that is left of them, and training outdates those."""
        roles = self._record.roles
        of_earlier_field = (roles & (Role.TUNE | Role.CALIBRATE)) == Role.TUNE
        if (labels := self._record.labels[learned & ~of_earlier_field].unique()).numel():
            raise OpenSetError(
                "training the backbone would lose what that model learned of "
                f"{listing(self._names[label] for label in labels)}, since the data lacks those "
                "examples. Add them to the data, leave their classes out of --known, or start "
                "from the model as it was before it learned"
            )

    def _of_samples(self, mask: Tensor) -> Array:
        return (mask[self._rows] & (self._rows != NEW)).numpy()
