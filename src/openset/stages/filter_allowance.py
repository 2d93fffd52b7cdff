"""How much of the filter's score a small class is forgiven.

To a filter, a few examples far from the others are outliers, however close they lie together. A
threshold that lets them in would be too high for the head to reject anything near that class.
"""

import math

import torch
from torch import Tensor

from openset.stages.calibration import ScoreNormaliser
from openset.stages.fitted import Fitted

_QUANTILES = 0.5, 0.95


class FilterAllowance(Fitted):
    by_class: Tensor  # on the common scale; empty if no class has any

    def __init__(self) -> None:
        super().__init__()
        self.declare("by_class", optional=True)

    def fit(
        self, scores: Tensor, labels: Tensor, n_classes: int, normaliser: ScoreNormaliser
    ) -> None:
        """From the filter's scores of those classes' held-out rows."""
        usual = torch.tensor([normaliser.offset - math.log1p(-q) for q in _QUANTILES])
        self.by_class = torch.zeros(n_classes)
        for label in labels.unique():
            own = normaliser(scores[labels == label]).quantile(torch.tensor(_QUANTILES))
            middle, high = own - usual
            # New inputs will pass the highest of a few scores, so their spread is added once more.
            self.by_class[label] = (high + (high - middle).clamp_min(0)).clamp_min(0)

    def forward(self, scores: Tensor, nearest: Tensor) -> Tensor:
        return scores - self.by_class[nearest] if len(self.by_class) else scores
