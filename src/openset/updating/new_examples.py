"""Turns labelled data into examples that a model has not seen, to be fitted or calibrated on."""

from collections.abc import Sequence
from itertools import compress

import torch
from torch import Tensor

from openset.data.modality import Hints
from openset.data.names import in_order
from openset.data.sample import Checked, Sample
from openset.data.splits import Origin, Role, named_groups
from openset.errors import OpenSetError
from openset.measuring.duplicates import NEW, DuplicateIndex
from openset.measuring.labelled import labels_of, report_seen
from openset.model.classifier import OpenSetClassifier
from openset.model.seen_examples import SeenExamples
from openset.runtime.messages import counted, listing, log
from openset.runtime.threads import side_by_side


def new_samples(model: OpenSetClassifier, samples: Sequence[Sample], role: Role) -> list[Checked]:
    """The readable, distinct samples that the model has not seen, and may use in this role.

    Their labels must be spelled as the model's classes are.
    """
    return new_among(model, model.modality.check(samples), role)


def new_among(model: OpenSetClassifier, checked: Sequence[Checked], role: Role) -> list[Checked]:
    labels = labels_of(model, [one.sample for one in checked], negatives=True)
    rows = DuplicateIndex(model.examples).rows_of(checked, labels)
    new = list(compress(checked, rows == NEW))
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


def new_examples(
    model: OpenSetClassifier, checked: Sequence[Checked], origin: Origin, role: Role
) -> SeenExamples:
    """Rows to add to the model's record, for samples of its classes from `new_samples`.

    Its modality adapts to them, so the model must be the command's own copy.
    """
    samples = [one.sample for one in checked]
    model.modality.admit(checked)
    embeddings = model.embed_checked(checked)
    labels = labels_of(model, samples, negatives=True)
    groups = groups_of(model, checked, embeddings, labels)
    roles = model.examples.roles_open_to(groups, role)
    return SeenExamples.of(checked, labels, groups, roles, origin).with_embeddings(embeddings)


def groups_of(
    model: OpenSetClassifier, checked: Sequence[Checked], embeddings: Tensor, labels: Tensor
) -> Tensor:
    known = model.examples[~model.examples.synthetic].embedded
    stored = known.labels.numpy(), known.embeddings.numpy()
    hints = Hints(embeddings.numpy(), model.history.backbone_trained, stored, side_by_side)
    cut = model.config.calibration.burst_cut
    return torch.from_numpy(model.modality.find_groups(checked, labels.numpy(), cut, hints))
