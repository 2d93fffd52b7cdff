"""A measure of distance between embeddings, learned from a model's known classes."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from openset.vectors.geometry import class_means, distances, unit, whitening

# Whitening by half did best on classes that it was not fitted on.
_SHRINKAGE = 0.5
# With fewer classes, the plain cosine is used.
_LEAST_CLASSES = 4


@dataclass(frozen=True)
class Space:
    """Embeddings whitened by the known classes' own variation, which plays down pose and light."""

    centre: Tensor
    whiten: Tensor

    @classmethod
    def fit(cls, embeddings: Tensor, labels: Tensor, shrinkage: float = _SHRINKAGE) -> Self:
        classes, labels = labels.unique(return_inverse=True)
        rows = unit(embeddings)
        means = class_means(rows, labels, len(classes))
        return cls(means.mean(0), whitening(rows - means[labels], shrinkage))

    def project(self, embeddings: Tensor) -> Tensor:
        return unit((unit(embeddings) - self.centre) @ self.whiten)

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        return 1 - first @ second.T

    def usual_gap(self, squares: Tensor) -> float:
        """As a `distance`, from the squares of Euclidean ones."""
        return float(squares.mean()) / 2

    def normalised(self, means: Tensor) -> Tensor:
        """Means of rows, made fit for `distance`."""
        return unit(means)


class MeasurementSpace(Space):
    """A table's rows keep their length, so the distance is Euclidean."""

    def project(self, embeddings: Tensor) -> Tensor:
        return (embeddings - self.centre) @ self.whiten

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        return distances(first, second)

    def usual_gap(self, squares: Tensor) -> float:
        """The lower quartile: these have no upper limit, so far clusters would hide near ones."""
        return math.sqrt(squares.quantile(0.25, interpolation="lower"))

    def normalised(self, means: Tensor) -> Tensor:
        return means


def can_learn_space(labels: Tensor, length_matters: bool) -> bool:
    return len(labels.unique()) >= _LEAST_CLASSES and not length_matters


def space_for(embeddings: Tensor, labels: Tensor, length_matters: bool) -> Space:
    if can_learn_space(labels, length_matters):
        return Space.fit(embeddings, labels)
    features = embeddings.shape[1]
    if length_matters:
        return MeasurementSpace(embeddings.mean(0), torch.eye(features))
    return Space(torch.zeros(features), torch.eye(features))
