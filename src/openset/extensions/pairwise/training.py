"""What Shu, Xu and Liu 2018 train beside the classifier: a pairwise network and an auto-encoder."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from openset.data.names import folded
from openset.data.sample import Array, Sample
from openset.data.splits import members_of
from openset.errors import OpenSetError
from openset.extensions.pairwise.network import PairNetwork
from openset.measuring.labelled import read_data
from openset.model.classifier import OpenSetClassifier
from openset.training.auxiliary_task import AuxiliaryTask
from openset.vectors.linkage import link

_DECODED_SIZE = 32
_ROUNDS = 30
_MAX_CLASSES = 200
_MAX_PER_CLASS = 100


class PairwiseTask(AuxiliaryTask):
    """The task's own layers are the decoder of the auto-encoder."""

    def __init__(self, model: OpenSetClassifier) -> None:
        super().__init__(model)
        self._validation = _validation_samples(model)
        n_features = model.pipeline.task.n_features
        layers: list[nn.Module] = [nn.Linear(n_features, 32 * 4 * 4), nn.Unflatten(1, (32, 4, 4))]
        for inputs, outputs in ((32, 16), (16, 8), (8, 3)):
            layers += [nn.ReLU(), nn.ConvTranspose2d(inputs, outputs, 4, stride=2, padding=1)]
        for number, layer in enumerate(layers):
            self.add_module(str(number), layer)

    @staticmethod
    def is_needed(model: OpenSetClassifier) -> bool:
        return PairNetwork.is_needed(model.config) and model.config.mode != "frozen"

    def loss(self, model: Any, embeddings: Tensor, images: Tensor, labels: Tensor) -> Tensor:
        rebuilt = nn.Sequential(*self.children())(embeddings).float()
        target = functional.interpolate(images, _DECODED_SIZE, mode="bilinear")
        rebuilding = model.config.pcn.reconstruction_weight * functional.mse_loss(rebuilt, target)
        return cast(Tensor, model.pairs.loss(embeddings, labels) + rebuilding)

    def finish(self, model: Any) -> None:
        """Learn where merging stops: the median cut that gives drawn classes their true number."""
        embeddings = model.embed_checked(self._validation)
        classes, rng = _by_class(self._validation), np.random.default_rng(model.config.seed)
        count, pairs, heights = max(2, min(len(classes), len(model.classes))), model.pairs.cpu(), []
        for _ in range(_ROUNDS):
            rows = np.concatenate([classes[i] for i in rng.permutation(len(classes))[:count]])
            tree = link(embeddings[rows], pairs.distance, "complete")
            heights.append(tree.height_after(tree.merges_for(count)))
        pairs.height = torch.tensor(heights).median()
        pairs.to(model.device)


def _validation_samples(model: OpenSetClassifier) -> list[Sample]:
    """Pictures of classes that are neither known nor left out for testing."""
    options, rng = model.config.pcn, np.random.default_rng(model.config.seed)
    try:
        samples = read_data(model, str(options.validation), "train", model.config.data_root)
    except OpenSetError as error:
        raise OpenSetError(f"pcn.validation: {error}") from error
    taken = {folded(name) for name in [*model.classes, *model.history.unknown_classes]}
    samples = [sample for sample in samples if folded(sample.label) not in taken]
    classes = _by_class(samples)
    if len(classes) < 2:
        raise OpenSetError("pcn.validation needs two or more classes that the training data lacks")

    chosen = [classes[i][:_MAX_PER_CLASS] for i in rng.permutation(len(classes))[:_MAX_CLASSES]]
    checked = model.modality.check([samples[row] for row in np.concatenate(chosen)])
    pixels = {one.sample: model.modality.read(one.sample) for one in checked}
    return [s.with_values(255 - p if options.invert else p) for s, p in pixels.items()]


def _by_class(samples: list[Sample]) -> list[Array]:
    return members_of(np.unique([sample.label for sample in samples], return_inverse=True)[1])
