"""Keeps the images that a user's network has trained on from setting its threshold."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from openset.backbones.weights import Layer
from openset.config.schema import Config
from openset.data.images.layouts.parts import part_in
from openset.data.images.sources import has_validation_part, read_samples
from openset.data.sample import Checked, Sample, fingerprints_of
from openset.data.sources import Data
from openset.errors import OpenSetError
from openset.runtime.files import PATH_TYPES
from openset.runtime.messages import log
from openset.vectors.geometry import class_means, unit

_ADVICE = (
    "A network answers its own training images too well, so they cannot set its threshold. "
    "Give DATA a validation part, or name images that it has not trained on with --unseen FOLDER. "
    "If it has not trained on DATA, name DATA itself there"
)


@dataclass(frozen=True)
class SignsOfTraining:
    """The shares of variance were measured on the training images of five data sets.

    Classes explained 0.10 to 0.69 of a pretrained network's embeddings, and 0.65 to 0.97 of those
    of a network that had trained on them.
    """

    # Of the way from chance to naming every example. Our preprocessing may not be the network's.
    named: float = 0.25
    possible: float = 0.6
    likely: float = 0.72
    plain_to_see: float = 0.25  # if classes explain this much of the pixels, any network parts them


TUNED = SignsOfTraining()


def is_all_unseen(data: Data) -> bool:
    """Whether the user says so, or DATA is a validation part by its name."""
    source, unseen = data.source, data.unseen
    if not isinstance(source, PATH_TYPES):
        return unseen is True or unseen is source
    if isinstance(unseen, PATH_TYPES):
        return Path(unseen).resolve() == Path(source).resolve()
    return unseen is True or (unseen is None and part_in(Path(source).stem) == "validation")


def read_unseen(data: Data, config: Config, why: str) -> list[Sample]:
    """Those that the user named, or else the validation part. `why` opens a refusal."""
    if data.unseen is not None:
        return read_samples(data.unseen, "train", config.data_root)
    if not has_validation_part(data):
        raise OpenSetError(f"{why}. {_ADVICE}")
    return read_samples(data, "validation", config.data_root)


def has_trained_on(
    data: Data, checked: list[Checked], embeddings: Tensor, layer: Layer | None, n_classes: int
) -> bool:
    """Whether to treat a network that the user brought as having trained on these examples.

    `layer` is the last one in its file of weights, and `n_classes` counts all of DATA's.
    """
    labels = torch.from_numpy(np.unique([c.sample.label for c in checked], return_inverse=True)[1])
    if not 0 < labels.max() < len(labels) // 2:
        return False
    logits = layer(embeddings) if layer else embeddings  # a whole classifier gives its logits
    is_for_these = labels.max() < logits.shape[1] <= n_classes
    chance = int(labels.bincount().max()) / len(labels)
    if is_for_these and purity(logits.argmax(1), labels) > chance + TUNED.named * (1 - chance):
        return True
    if layer and len(layer.weight) > n_classes:  # it was trained for another task
        return False
    explained = _explained_share(unit(embeddings), labels)
    if explained > TUNED.possible and has_validation_part(data):
        return True
    pixels = _explained_share(torch.from_numpy(fingerprints_of(checked)), labels)
    if explained > TUNED.likely and pixels < TUNED.plain_to_see:
        return True
    log.info("If your network has trained on these images, name others with --unseen FOLDER.")
    return False


def purity(outputs: Tensor, labels: Tensor) -> float:
    """The accuracy, if the outputs stood for the classes that they suit best, one for each."""
    from scipy.optimize import linear_sum_assignment

    width = int(outputs.max()) + 1
    pairs = labels.unique(return_inverse=True)[1] * width + outputs
    table = (
        pairs.bincount(minlength=(int(pairs.max()) // width + 1) * width).view(-1, width).numpy()
    )
    return float(table[linear_sum_assignment(table, maximize=True)].sum() / len(labels))


def _explained_share(rows: Tensor, labels: Tensor) -> float:
    """The share of the variance that lies between the classes."""
    n_classes = int(labels.max()) + 1
    within = (rows - class_means(rows, labels, n_classes)[labels]).square().sum()
    return 1 - float(within / (len(rows) - n_classes) / rows.var(0).sum())
