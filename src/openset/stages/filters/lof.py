"""Local outlier factor (Breunig et al. 2000).

score = the neighbours' mean local density over the row's own, where density is the inverse of the
mean reachability distance max(d(x, o), k-distance(o)) to the k nearest references o.
"""

from torch import Tensor

from openset.config.options import LofOptions
from openset.stages.filters.base import Filter
from openset.stages.stage import Task
from openset.vectors.neighbours import kneighbors

# Near-copies have almost no distance between them, which would make their density unbounded.
_MIN_RADIUS = 0.01


class LofFilter(Filter):
    options_schema = LofOptions
    options: LofOptions
    centre: Tensor
    references: Tensor
    radius: Tensor
    density: Tensor

    def __init__(self, task: Task, options: LofOptions) -> None:
        super().__init__(task, options)
        self.declare("centre", "references", "radius", "density")

    @property
    def _k(self) -> int:
        # A fold's copy has fewer rows, so it takes fewer neighbours to reach as far as the whole.
        neighbours = round(self.options.neighbours * self.data_share)
        return max(1, min(neighbours, len(self.references) - 1))

    def fit(self, embeddings: Tensor) -> None:
        distinct = embeddings.unique(dim=0)
        self.centre = distinct.mean(0)
        self.references = distinct - self.centre
        with_self = kneighbors(self.references, self.references, self._k + 1)
        distance, indices = (found[:, -self._k :].contiguous() for found in with_self)
        floor = _MIN_RADIUS * self.references.norm(dim=1).mean() + 1e-9
        self.radius = distance[:, -1].maximum(floor)
        self.density = 1 / self._reach(distance, indices)

    def forward(self, embeddings: Tensor) -> Tensor:
        distance, indices = kneighbors(embeddings - self.centre, self.references, self._k)
        return self.density[indices].mean(1) * self._reach(distance, indices)

    def _reach(self, distance: Tensor, indices: Tensor) -> Tensor:
        return distance.maximum(self.radius[indices]).mean(1)
