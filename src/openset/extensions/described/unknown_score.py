"""How unknown an input is that a described class has won.

The head would reject most such inputs: it expects them around a mean that is only a guess. This
score is scaled on real classes whose means were guessed in the same way.
"""

import torch
from torch import Tensor

from openset.stages.calibration import ScoreNormaliser
from openset.stages.stage import Fitted, Task
from openset.vectors.geometry import class_means, distances, unit
from openset.vectors.space import HALF_SHRINKAGE, Space

# An unknown is often as like a real class as a described one, and a described class's input is not.
_REAL_WEIGHT = 0.5


class DescribedScore(Fitted):
    centre: Tensor
    whiten: Tensor
    means: Tensor
    is_aligned: Tensor  # whether the texts lay in the pictures' own space

    def __init__(self, task: Task, *, is_aligned: bool = False) -> None:
        super().__init__()
        self._task = task
        self.declare("centre", "whiten", "means")
        self.register_buffer("is_aligned", torch.tensor(is_aligned))
        self.surprise = ScoreNormaliser()

    def fit(self, embeddings: Tensor, labels: Tensor) -> None:
        metric, rows = self._task.metric, self._task.prepare(embeddings)
        means = class_means(rows, labels, self._task.n_classes)
        residuals = rows - means[labels]
        # A table's columns each have a unit of their own.
        spread = torch.ones(1) if metric.is_angular else residuals.std(0).clamp_min(1e-6)
        space = Space.around(metric, means, residuals / spread, HALF_SHRINKAGE)
        self.centre, self.whiten = space.centre, space.whiten / spread[:, None]
        self.means = Space(metric, self.centre, self.whiten).whitened(means)

    def raw_score(self, embeddings: Tensor, is_described: Tensor) -> Tensor:
        metric = self._task.metric
        rows = Space(metric, self.centre, self.whiten).whitened(metric.normalised(embeddings))
        if not metric.is_angular:
            return distances(rows, self.means).masked_fill(~is_described, torch.inf).amin(1)
        cosines = unit(rows) @ unit(self.means).T
        described, real = (
            cosines.masked_fill(others, -1).amax(1) for others in (~is_described, is_described)
        )
        return _REAL_WEIGHT * real - described

    def forward(self, embeddings: Tensor, is_described: Tensor) -> Tensor:
        """On the pipeline's common scale."""
        score: Tensor = self.surprise(self.raw_score(embeddings, is_described))
        return score
