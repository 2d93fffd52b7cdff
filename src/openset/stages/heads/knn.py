"""k nearest neighbours vote for the class, by Euclidean, Manhattan or cosine distance.

A class of five could never win among 25 voters. So a class of under k examples, or under half
as many as the largest, votes as if it had 2k, or as many as the largest if that is fewer. That
extra weight falls off with the rank, so that the nearer of two small classes wins.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from openset.config.options import KnnOptions
from openset.data.sample import Array
from openset.stages.heads.classic import ClassicHead
from openset.stages.stage import Task
from openset.vectors.geometry import reduced_distances, unit
from openset.vectors.neighbours import kneighbors
from openset.vectors.space import COSINE


class KnnHead(ClassicHead):
    is_always_confident, needs_two_classes = True, False
    protects_small_classes = True
    options_schema = KnnOptions
    options: KnnOptions
    setting_name = "k"
    candidates = (25, 15, 9, 5, 3, 1)
    fallback = 1
    voters: Tensor  # only its length counts; a shape is a constant to the ONNX exporter
    vote_weights: Tensor  # rank x class; empty where all are 1

    def __init__(self, task: Task, options: KnnOptions) -> None:
        super().__init__(task, options)
        self.declare("voters")
        self.declare("vote_weights", optional=True)

    def fit_classifier(self, rows: Array, labels: Array) -> None:
        self.voters = torch.zeros(min(int(self.setting), len(rows)))
        sizes = np.bincount(labels, minlength=self.task.n_classes).clip(1)
        k, largest = len(self.voters), sizes.max()
        is_small = sizes < max(k, largest / 2)
        weights = torch.tensor(is_small * min(2 * k, largest) / sizes).clamp_min(1)
        by_rank = 1 + torch.outer(1 - torch.arange(k) / k, weights.float() - 1)
        self.vote_weights = by_rank if (weights > 1).any() else torch.empty(0)

    def classify(self, rows: Tensor) -> Tensor:
        neighbours = kneighbors(rows, self.references, len(self.voters), self._distance).indices
        classes = torch.arange(self.task.n_classes, device=rows.device)
        votes = (self.labels[neighbours][:, :, None] == classes).float()
        if not len(self.vote_weights):
            return votes.mean(1)
        votes = (votes * self.vote_weights).sum(1)
        return votes / votes.sum(1, keepdim=True)

    def try_settings(
        self, rows: Array, labels: Array, queries: Array, settings: Sequence[float]
    ) -> list[Array]:
        tested, fitted = torch.from_numpy(queries), torch.from_numpy(rows)
        order = kneighbors(tested, fitted, int(max(settings)), self._distance).indices.numpy()
        votes = labels[order, None] == np.arange(self.task.n_classes)
        return [votes[:, : int(k)].sum(1).argmax(1) for k in settings]

    def _distance(self, rows: Tensor, references: Tensor) -> Tensor:
        """Only the order of each row's distances counts."""
        if self.options.metric == "euclidean":
            return reduced_distances(rows, references)
        if self.options.metric == "cosine":
            return COSINE.dissimilarity(unit(rows), unit(references))
        if torch.compiler.is_compiling():  # cdist does not export
            return (rows[:, None] - references).abs().sum(2)
        return torch.cdist(rows, references, p=1)

    def _centred(self, rows: Tensor) -> Tensor:
        return rows if self.options.metric == "cosine" else super()._centred(rows)
