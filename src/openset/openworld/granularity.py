"""Learns from a model's known classes how to measure distance, and how wide a class is."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from sklearn.metrics import normalized_mutual_info_score
from torch import Tensor

from openset.stages.examples import Examples
from openset.stages.geometry import class_means, distances, unit, whitening
from openset.stages.linkage import link

# Whitening by half did best on classes that it was not fitted on.
_SHRINKAGE = 0.5
# With fewer classes, the plain cosine is used.
_CLASSES_FOR_SPACE = 4
_ROUNDS = 4
_CLASSES_PER_ROUND = 30
_ROWS_PER_CLASS = 40
_MIN_CLUSTER = 5
# One class shows how wide a class is, but not how far off the next one lies.
_SINGLE_CLASS_MARGIN = 2


@dataclass(frozen=True)
class Space:
    """Embeddings whitened by the known classes' own variation, which plays down pose and light."""

    centre: Tensor
    whiten: Tensor

    @classmethod
    def fit(cls, examples: Examples) -> Self:
        classes, labels = examples.labels.unique(return_inverse=True)
        rows = unit(examples.embeddings)
        means = class_means(rows, labels, len(classes))
        return cls(means.mean(0), whitening(rows - means[labels], _SHRINKAGE))

    def project(self, embeddings: Tensor) -> Tensor:
        return unit((unit(embeddings) - self.centre) @ self.whiten)

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        return 1 - first @ second.T

    def from_squared(self, euclidean: float) -> float:
        """The `distance` of two rows, from the square of their Euclidean one."""
        return euclidean / 2

    def normalised(self, means: Tensor) -> Tensor:
        """Means of rows, made fit for `distance`."""
        return unit(means)


class MeasurementSpace(Space):
    """A table's rows keep their length, so the distance is Euclidean."""

    def project(self, embeddings: Tensor) -> Tensor:
        return (embeddings - self.centre) @ self.whiten

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        return distances(first, second)

    def from_squared(self, euclidean: float) -> float:
        return math.sqrt(euclidean)

    def normalised(self, means: Tensor) -> Tensor:
        return means


def learn_granularity(known: Examples, seed: int, length_matters: bool) -> tuple[Space, float]:
    """The space, and the height of average linkage at which known classes are best recovered."""
    classes, rng = known.labels.unique().numpy(), np.random.default_rng(seed)
    learned = len(classes) >= _CLASSES_FOR_SPACE and not length_matters
    features = known.embeddings.shape[1]
    space = Space.fit(known) if learned else Space(torch.zeros(features), torch.eye(features))
    if length_matters:
        space = MeasurementSpace(known.embeddings.mean(0), torch.eye(features))
    heights = []
    for _ in range(_ROUNDS):
        trial_classes, trial_space = classes, space
        if learned:
            # New classes will not have shaped the space, so neither may those of the trial.
            trial_classes = rng.permutation(classes)[: min(len(classes) // 2, _CLASSES_PER_ROUND)]
            trial_space = Space.fit(known[~np.isin(known.labels, trial_classes)])
        members = (np.flatnonzero(known.labels == label) for label in trial_classes)
        rows = [rng.permutation(of_class)[:_ROWS_PER_CLASS] for of_class in members]
        heights += _best_heights(known[torch.from_numpy(np.concatenate(rows))], trial_space)
    return space, float(np.mean(heights))


def _best_heights(trial: Examples, space: Space) -> list[float]:
    """The lowest cut with the best NMI, and the highest with the right count."""
    tree = link(space.project(trial.embeddings), space.distance, "average")
    rows, n_classes = len(trial), len(trial.labels.unique())
    if n_classes == 1:
        return [_SINGLE_CLASS_MARGIN * float(tree.heights[-1])]
    counts = np.unique(np.geomspace(n_classes, max(n_classes, rows // 2), 25).round().astype(int))
    cuts = (tree.clusters_after(rows - count) for count in counts)
    scores = [normalized_mutual_info_score(trial.labels, clusters) for clusters in cuts]
    min_size = max(1, min(_MIN_CLUSTER, rows // n_classes // 2))
    finest = float(tree.heights[max(0, rows - counts[np.argmax(scores)] - 1)])
    return [finest, tree.height_after(tree.merges_for(n_classes, min_size))]
