"""Labelled data as a finished model meets it: matched to its classes, without what it has seen."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from openset.classifier import OpenSetClassifier
from openset.data.bursts import group_embeddings, group_thumbnails
from openset.data.names import match_classes
from openset.data.sample import Sample
from openset.data.splits import Role
from openset.data.survey import Picture, survey
from openset.embedding import embed
from openset.errors import OpenSetError
from openset.examples import Examples
from openset.messages import counted, log

UNKNOWN = -1


def labels_of(model: OpenSetClassifier, samples: Sequence[Sample]) -> Tensor:
    """The index of each sample's class in the model, or `UNKNOWN`."""
    names = {sample.label for sample in samples}
    matches = match_classes(names, model.classes, distinct=model.history.held_out)
    return torch.tensor(
        [matches.get(sample.label, UNKNOWN) for sample in samples], dtype=torch.long
    )


def new_pictures(model: OpenSetClassifier, samples: Sequence[Sample]) -> list[Picture]:
    """The readable, distinct pictures that are in none of the model's splits, not even its test."""
    pictures, _ = survey(samples, model.preprocessing)
    seen = model.history.roles().keys()
    new = [picture for picture in pictures if seen.isdisjoint(picture.digests)]
    report_seen(len(pictures) - len(new), len(pictures))
    return new


def report_seen(seen: int, total: int) -> None:
    if seen == total:
        raise OpenSetError(
            f"the model was trained or calibrated on all {counted(total, 'example')}, and they "
            "would flatter it; give new ones, or train with --hold-out or --known"
        )
    if seen:
        log.info("Left out %s that the model was made from.", counted(seen, "example"))


def as_examples(
    model: OpenSetClassifier, pictures: Sequence[Picture], labels: Tensor, role: Role
) -> Examples:
    samples = [picture.sample for picture in pictures]
    embeddings = embed(model.encoder, samples, model.config).complete(samples)
    given, cut = [sample.group for sample in samples], model.config.calibration.burst_cut
    if model.history.backbone_trained:
        # Training squeezes each class together, so that unrelated pictures would look like bursts.
        groups = group_thumbnails(
            np.stack([p.thumbnail for p in pictures]), labels.numpy(), given, cut
        )
    else:
        groups = group_embeddings(embeddings.numpy(), labels.numpy(), given, cut)
    return Examples.of(embeddings, labels, groups, role)
