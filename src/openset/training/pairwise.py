"""What Shu, Xu and Liu 2018 train beside the classifier: a pairwise network and an auto-encoder."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from openset.classifier import OpenSetClassifier
from openset.clustering import link
from openset.data.names import folded
from openset.data.sample import Array, Sample
from openset.data.sources import read_samples
from openset.data.splits import members_of
from openset.data.survey import survey
from openset.embedding import embed
from openset.errors import OpenSetError

_DECODED_SIZE = 32
_ROUNDS = 30
_MAX_CLASSES = 200
_MAX_PER_CLASS = 100


class Decoder(nn.Sequential):
    """The second half of the auto-encoder. Only training uses it."""

    def __init__(self, n_features: int) -> None:
        layers: list[nn.Module] = [nn.Linear(n_features, 32 * 4 * 4), nn.Unflatten(1, (32, 4, 4))]
        for inputs, outputs in ((32, 16), (16, 8), (8, 3)):
            layers += [nn.ReLU(), nn.ConvTranspose2d(inputs, outputs, 4, stride=2, padding=1)]
        super().__init__(*layers)

    def loss(self, embeddings: Tensor, images: Tensor) -> Tensor:
        target = functional.interpolate(images, _DECODED_SIZE, mode="bilinear")
        return functional.mse_loss(self(embeddings).float(), target)


def validation_samples(model: OpenSetClassifier) -> list[Sample]:
    """Pictures of classes that are neither known nor held out for testing."""
    options, rng = model.config.pcn, np.random.default_rng(model.config.seed)
    try:
        samples = read_samples(str(options.validation), "train", model.config.data_root)
    except OpenSetError as error:
        raise OpenSetError(f"pcn.validation: {error}") from error
    taken = {folded(name) for name in [*model.classes, *model.history.held_out]}
    samples = [sample for sample in samples if folded(sample.label) not in taken]
    classes = members_of(_numbers(samples))
    if len(classes) < 2:
        raise OpenSetError("pcn.validation needs two or more classes that the training data lacks")

    chosen = [
        classes[index][:_MAX_PER_CLASS] for index in rng.permutation(len(classes))[:_MAX_CLASSES]
    ]
    pictures, _ = survey(
        [samples[row] for row in np.concatenate(chosen)], model.preprocessing, keep_pixels=True
    )
    return [
        replace(picture.sample, source=255 - picture.pixels if options.invert else picture.pixels)
        for picture in pictures
        if picture.pixels is not None
    ]


def learn_height(model: OpenSetClassifier, samples: list[Sample]) -> None:
    """Cut where a draw of validation classes has its true number of groups; take the median."""
    assert model.pairs is not None
    embeddings = embed(model.encoder, samples, model.config).complete(samples)
    classes, rng = members_of(_numbers(samples)), np.random.default_rng(model.config.seed)
    count = max(2, min(len(classes), len(model.classes)))
    heights = []
    model.pairs.cpu()
    for _ in range(_ROUNDS):
        rows = np.concatenate([classes[index] for index in rng.permutation(len(classes))[:count]])
        tree = link(embeddings[rows], model.pairs.distance, "complete")
        heights.append(tree.height_after(tree.merges_for(count)))
    model.pairs.height = torch.tensor(heights).median()
    model.pairs.to(model.device)


def _numbers(samples: list[Sample]) -> Array:
    return np.unique([sample.label for sample in samples], return_inverse=True)[1]
