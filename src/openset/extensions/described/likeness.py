"""How unknown an input is that a described class has won.

The head would reject most such inputs: it expects them around a mean that is only a guess. This
score is scaled on real classes whose means were guessed in the same way.
"""

from torch import Tensor

from openset.stages.calibration import Surprise
from openset.stages.fitted import Fitted
from openset.stages.geometry import class_means, unit, whitening

_SHRINKAGE = 0.5
# An unknown is often as like a real class as a described one, and a described class's input is not.
_REAL_WEIGHT = 0.5


class Likeness(Fitted):
    centre: Tensor
    whiten: Tensor
    directions: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.declare("centre", "whiten", "directions")
        self.surprise = Surprise()

    def fit(self, embeddings: Tensor, labels: Tensor) -> None:
        rows = unit(embeddings)
        means = class_means(rows, labels, int(labels.max()) + 1)
        self.centre, self.whiten = means.mean(0), whitening(rows - means[labels], _SHRINKAGE)
        self.directions = unit((means - self.centre) @ self.whiten)

    def unlikeness(self, embeddings: Tensor, is_described: Tensor) -> Tensor:
        cosines = unit((unit(embeddings) - self.centre) @ self.whiten) @ self.directions.T
        described, real = (
            cosines.masked_fill(others, -1).amax(1) for others in (~is_described, is_described)
        )
        return _REAL_WEIGHT * real - described

    def forward(self, embeddings: Tensor, is_described: Tensor) -> Tensor:
        """On the pipeline's common scale."""
        score: Tensor = self.surprise(self.unlikeness(embeddings, is_described))
        return score
