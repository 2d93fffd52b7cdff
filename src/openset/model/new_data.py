"""Labelled data as a finished model meets it: matched to its classes, without what it has seen."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from openset.data.modality import Hints, Part
from openset.data.names import in_order, is_negative, match_classes
from openset.data.sample import Checked, Sample
from openset.data.splits import Origin, Role, named_groups
from openset.errors import OpenSetError
from openset.model.classifier import OpenSetClassifier
from openset.model.example_record import ExampleRecord
from openset.model.recognising import NEW, Recogniser
from openset.model.recorded import RecordedModel
from openset.runtime.files import StrPath
from openset.runtime.messages import counted, listing, log

UNKNOWN = -1


def read_data(model: RecordedModel, data: Any, part: Part, data_root: StrPath) -> list[Sample]:
    return model.modality.read_data(data, part, model.config, Path(data_root), model.classes)


def labels_of(
    model: RecordedModel, samples: Sequence[Sample], *, negatives: bool = False
) -> Tensor:
    """Each sample's class in the model, or `UNKNOWN`. With `negatives`, the catch-all is one."""
    names = {sample.label for sample in samples}
    matches = match_classes(names, model.classes, distinct=model.history.unknown_classes)
    if negatives and model.task.catch_all:
        matches |= {n: len(model.classes) for n in names if is_negative(n, model.config.catch_all)}
    return torch.tensor([matches.get(s.label, UNKNOWN) for s in samples], dtype=torch.long)


def new_samples(model: OpenSetClassifier, samples: Sequence[Sample], role: Role) -> list[Checked]:
    """The readable, distinct samples that the model has not seen, and may use in this role.

    Their labels must be spelled as the model's classes are.
    """
    checked = model.modality.check(samples)
    labels = labels_of(model, [one.sample for one in checked], negatives=True)
    new = list(compress(checked, Recogniser(model.examples).rows_of(checked, labels) == NEW))
    if not new:
        raise OpenSetError(
            f"the model was trained or calibrated on all {counted(len(checked), 'example')} "
            "already; give new ones"
        )
    report_seen(len(checked) - len(new), len(checked))
    return in_open_groups(model, new, role)


def in_open_groups(
    model: OpenSetClassifier, samples: Sequence[Checked], role: Role
) -> list[Checked]:
    """Without those whose group is on the other side of a split."""
    names = [one.sample.group for one in samples]
    roles = model.examples.roles_open_to(torch.from_numpy(named_groups(names)), role)
    roles[[not name for name in names]] = role  # older formats gave a group the same number
    if barred := list(compress(names, roles == Role.SET_ASIDE)):
        fitted = "" if role & Role.FIT else "that the model was fitted on, or "
        which = f"{fitted}that are set aside for `evaluate`: {listing(in_order(barred))}"
        message = f"{counted(len(barred), 'example')} of groups {which}"
        if len(barred) == len(samples):
            raise OpenSetError(f"the data has only {message}")
        log.warning("Left out %s.", message)
    return list(compress(samples, roles))


def report_seen(seen: int, total: int) -> None:
    if seen == total:
        raise OpenSetError(
            f"the model was trained or calibrated on all {counted(total, 'example')}, and they "
            "would flatter it; give new ones, or train with --hold-out or --known"
        )
    if seen:
        log.info("Left out %s that the model was made from.", counted(seen, "example"))


def new_examples(
    model: OpenSetClassifier, checked: Sequence[Checked], origin: Origin, role: Role
) -> ExampleRecord:
    """Rows to add to the model's record, for samples of its classes from `new_samples`.

    Its modality adapts to them, so the model must be the command's own copy.
    """
    samples = [one.sample for one in checked]
    model.modality.admit(checked)
    embeddings = model.embed_checked(checked)
    labels = labels_of(model, samples, negatives=True)
    groups = groups_of(model, checked, embeddings, labels)
    roles = model.examples.roles_open_to(groups, role)
    return ExampleRecord.of(checked, labels, groups, roles, origin).with_embeddings(embeddings)


def groups_of(
    model: OpenSetClassifier, checked: Sequence[Checked], embeddings: Tensor, labels: Tensor
) -> Tensor:
    known = model.examples[~model.examples.synthetic].embedded
    stored = known.labels.numpy(), known.embeddings.numpy()
    hints = Hints(embeddings.numpy(), model.history.backbone_trained, stored)
    cut = model.config.calibration.burst_cut
    return torch.from_numpy(model.modality.find_groups(checked, labels.numpy(), cut, hints))
