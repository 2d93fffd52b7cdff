"""Labelled data as a finished model meets it: matched to its classes, without what it has seen."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from openset.classifier import OpenSetClassifier
from openset.data.bursts import LEAST_ROWS, find_bursts_of_few
from openset.data.groups import UNNAMED, burst_groups, find_groups, named_groups
from openset.data.names import in_order, is_negative, match_classes
from openset.data.sample import Array, Sample
from openset.data.splits import Origin, Role
from openset.data.survey import Picture, survey, survey_records
from openset.embedding import embed
from openset.errors import OpenSetError
from openset.example_record import ExampleRecord
from openset.messages import counted, listing, log
from openset.recognising import NEW, Recogniser

UNKNOWN = -1


def labels_of(
    model: OpenSetClassifier, samples: Sequence[Sample], *, negatives: bool = False
) -> Tensor:
    """Each sample's class in the model, or `UNKNOWN`. With `negatives`, the catch-all is one."""
    names = {sample.label for sample in samples}
    matches = match_classes(names, model.classes, distinct=model.history.held_out)
    if negatives and model.pipeline.task.catch_all:
        matches |= {
            name: len(model.classes) for name in names if is_negative(name, model.config.catch_all)
        }
    return torch.tensor(
        [matches.get(sample.label, UNKNOWN) for sample in samples], dtype=torch.long
    )


def new_pictures(model: OpenSetClassifier, samples: Sequence[Sample], role: Role) -> list[Picture]:
    """The readable, distinct pictures that the model has not seen, and may use in this role.

    The samples' labels are spelled as the model's classes are.
    """
    pictures = survey_records(samples) if model.columns else survey(samples, model.preprocessing)[0]
    labels = labels_of(model, [picture.sample for picture in pictures], negatives=True)
    rows = Recogniser(model.examples).rows_of(pictures, labels).tolist()
    new = [picture for picture, row in zip(pictures, rows, strict=True) if row == NEW]
    report_seen(len(pictures) - len(new), len(pictures))
    return in_open_groups(model, new, role)


def in_open_groups(
    model: OpenSetClassifier, pictures: Sequence[Picture], role: Role
) -> list[Picture]:
    """Without those whose group is on the other side of a split."""
    names = [picture.sample.group for picture in pictures]
    roles = model.examples.roles_open_to(torch.from_numpy(named_groups(names)), role).tolist()
    barred = [name for name, found in zip(names, roles, strict=True) if name and not found]
    if barred:
        reason = "that are set aside for `evaluate`"
        reason = reason if role & Role.FIT else f"that the model was fitted on, or {reason}"
        message = (
            f"{counted(len(barred), 'example')} of groups {reason}: {listing(in_order(barred))}"
        )
        if len(barred) == len(pictures):
            raise OpenSetError(f"the data has only {message}")
        log.warning("Left out %s.", message)
    closed = set(barred)
    return [picture for picture in pictures if picture.sample.group not in closed]


def report_seen(seen: int, total: int) -> None:
    if seen == total:
        raise OpenSetError(
            f"the model was trained or calibrated on all {counted(total, 'example')}, and they "
            "would flatter it; give new ones, or train with --hold-out or --known"
        )
    if seen:
        log.info("Left out %s that the model was made from.", counted(seen, "example"))


def new_examples(
    model: OpenSetClassifier,
    pictures: Sequence[Picture],
    origin: Origin,
    role: Role,
    embeddings: Tensor | None = None,
) -> ExampleRecord:
    """Rows to add to the model's record, for pictures of its classes from `new_pictures`."""
    samples = [picture.sample for picture in pictures]
    if embeddings is None:
        embeddings = embed(model.encoder, samples, model.config).complete(samples)
    labels = labels_of(model, samples, negatives=True)
    groups = torch.from_numpy(groups_of(model, pictures, embeddings.numpy(), labels.numpy()))
    roles = model.examples.roles_open_to(groups, role)
    return ExampleRecord.of(pictures, labels, groups, roles, origin).with_embeddings(embeddings)


def groups_of(
    model: OpenSetClassifier, pictures: Sequence[Picture], embeddings: Array, labels: Array
) -> Array:
    cut = model.config.calibration.burst_cut
    # Training squeezes each class together, so that unrelated pictures would look like bursts.
    groups = find_groups(
        pictures, labels, cut, None if model.history.backbone_trained else embeddings
    )
    unnamed = named_groups([picture.sample.group for picture in pictures]) == UNNAMED
    sizes = np.bincount(labels, unnamed)
    if (few := np.flatnonzero(unnamed & (sizes[labels] < LEAST_ROWS))).size:
        known = model.examples[~model.examples.synthetic].embedded
        known = known[torch.isin(known.labels, torch.from_numpy(labels[few]))]
        bursts = find_bursts_of_few(
            labels[few],
            embeddings[few],
            cut,
            known_labels=known.labels.numpy(),
            known_embeddings=known.embeddings.numpy(),
        )
        groups[few] = burst_groups([pictures[row] for row in few.tolist()], bursts)
    return groups
