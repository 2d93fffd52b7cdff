"""Labelled data as a finished model meets it: matched to its classes, without what it has seen."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from openset.classifier import OpenSetClassifier
from openset.data.bursts import group_embeddings, group_thumbnails
from openset.data.names import is_negative, match_classes
from openset.data.sample import Array, Sample
from openset.data.splits import Role
from openset.data.survey import Picture, survey, survey_records
from openset.embedding import embed
from openset.errors import OpenSetError
from openset.examples import Examples
from openset.messages import counted, log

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


def new_pictures(model: OpenSetClassifier, samples: Sequence[Sample]) -> list[Picture]:
    """The readable, distinct pictures that are in none of the model's splits, not even its test."""
    pictures = survey_records(samples) if model.columns else survey(samples, model.preprocessing)[0]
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
    return Examples.of(embeddings, labels, groups_of(model, pictures, embeddings, labels), role)


def groups_of(
    model: OpenSetClassifier, pictures: Sequence[Picture], embeddings: Tensor, labels: Tensor
) -> Array:
    given, cut = [picture.sample.group for picture in pictures], model.config.calibration.burst_cut
    if model.history.backbone_trained:
        # Training squeezes each class together, so that unrelated pictures would look like bursts.
        return group_thumbnails(
            np.stack([p.thumbnail for p in pictures]), labels.numpy(), given, cut
        )
    return group_embeddings(embeddings.numpy(), labels.numpy(), given, cut)
