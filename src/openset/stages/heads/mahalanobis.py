"""The Mahalanobis distance to the nearest class mean, under one covariance (Lee et al. 2018).

score = min_c sqrt((x - m_c)^T S^-1 (x - m_c)), on the embeddings as they come. As in most later
comparisons, it uses the last layer alone and does not perturb the input. The paper has far more
rows than features. With fewer, S is nearly singular, and gets Ledoit-Wolf shrinkage.
"""

import torch
from torch import Tensor

from openset.config.options import Options
from openset.stages.heads.base import Head, HeadOutput
from openset.stages.stage import Task
from openset.vectors.geometry import class_means, distances
from openset.vectors.space import LEAST_SHRINKAGE, whitening

_ENOUGH_ROWS = 5  # for each feature
_RIDGE = 1e-4  # of the mean variance. A feature may be constant, and the sums are in float32


class MahalanobisHead(Head):
    is_always_confident = True
    centre: Tensor
    whiten: Tensor
    means: Tensor
    shrinks: Tensor

    def __init__(self, task: Task, options: Options) -> None:
        super().__init__(task, options)
        self.declare("centre", "whiten", "means")
        self.register_buffer("shrinks", torch.tensor(True))

    def choose(self, embeddings: Tensor, labels: Tensor, groups: Tensor) -> None:
        """Decided once, so that the folds which set the threshold have the same scale."""
        self.shrinks = torch.tensor(len(labels) < _ENOUGH_ROWS * self.task.n_features)

    def fit(self, embeddings: Tensor, labels: Tensor) -> None:
        means = class_means(embeddings, labels, self.task.n_outputs)
        known = labels < self.task.n_classes
        shrinkage = (LEAST_SHRINKAGE, 1) if self.shrinks else (_RIDGE, _RIDGE)
        self.whiten = whitening(embeddings[known].sub_(means[labels[known]]), *shrinkage)
        self.centre = means.mean(0)
        self.means = (means - self.centre) @ self.whiten

    def forward(self, embeddings: Tensor) -> HeadOutput:
        whitened = (embeddings - self.centre) @ self.whiten
        to_means = distances(whitened, self.means)
        known = to_means[:, : self.task.n_classes]
        # Measured again, since the expanded square loses the digits of a small distance.
        score = (whitened - self.means[known.argmin(1)]).norm(dim=1)
        lead = score - to_means[:, -1] if self.task.catch_all else None
        return HeadOutput((-known.square() / 2).softmax(1), score, lead)
