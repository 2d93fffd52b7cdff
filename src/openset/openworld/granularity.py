"""Learns from a model's known classes how to measure distance, and how wide a class is."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from sklearn.metrics import normalized_mutual_info_score
from torch import Tensor

from openset.clustering import link
from openset.examples import Examples
from openset.geometry import class_means, distances, unit, whitening

# Half of the whitening carried over best to classes that it was not fitted on.
_SHRINKAGE = 0.5
# With fewer classes, the plain cosine is used.
_CLASSES_FOR_SPACE = 4
_ROUNDS = 4
_CLASSES_PER_ROUND = 30
_ROWS_PER_CLASS = 40
_MIN_GROUP = 5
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

    def centre_of(self, rows: Tensor) -> Tensor:
        return unit(rows.mean(-2))


class MeasurementSpace(Space):
    """A table's rows keep their length, so the distance is Euclidean."""

    def project(self, embeddings: Tensor) -> Tensor:
        return (embeddings - self.centre) @ self.whiten

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        return distances(first, second)

    def centre_of(self, rows: Tensor) -> Tensor:
        return rows.mean(-2)


def learn_granularity(known: Examples, seed: int, *, tabular: bool) -> tuple[Space, float]:
    """The space, and the height of average linkage at which known classes are best recovered."""
    classes, rng = known.labels.unique().numpy(), np.random.default_rng(seed)
    learned, features = (
        len(classes) >= _CLASSES_FOR_SPACE and not tabular,
        known.embeddings.shape[1],
    )
    space = Space.fit(known) if learned else Space(torch.zeros(features), torch.eye(features))
    if tabular:
        space = MeasurementSpace(known.embeddings.mean(0), torch.eye(features))
    heights = []
    for _ in range(_ROUNDS):
        trial_classes, trial_space = classes, space
        if learned:
            # New classes will not have shaped the space, so neither may those of the trial.
            trial_classes = rng.permutation(classes)[: min(len(classes) // 2, _CLASSES_PER_ROUND)]
            trial_space = Space.fit(known[~np.isin(known.labels, trial_classes)])
        rows = [
            rng.permutation(np.flatnonzero(known.labels == c))[:_ROWS_PER_CLASS]
            for c in trial_classes
        ]
        heights += _best_heights(known[torch.from_numpy(np.concatenate(rows))], trial_space)
    return space, float(np.mean(heights))


def _best_heights(trial: Examples, space: Space) -> list[float]:
    """The lowest cut with the best NMI, and the highest with the right count."""
    tree = link(space.project(trial.embeddings), space.distance, "average")
    rows, n_classes = len(trial), len(trial.labels.unique())
    if n_classes == 1:
        return [_SINGLE_CLASS_MARGIN * float(tree.heights[-1])]
    counts = np.unique(np.geomspace(n_classes, max(n_classes, rows // 2), 25).round().astype(int))
    scores = [
        normalized_mutual_info_score(trial.labels, tree.groups_after(rows - c)) for c in counts
    ]
    min_size = max(1, min(_MIN_GROUP, rows // n_classes // 2))
    finest = float(tree.heights[max(0, rows - counts[np.argmax(scores)] - 1)])
    return [finest, tree.height_after(tree.merges_for(n_classes, min_size))]
