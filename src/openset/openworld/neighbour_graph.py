"""Averages each input with its neighbours, again and again.

The styles of one kind run into each other, so they are drawn together. Different kinds have few
neighbours in common, and stay apart.
"""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from openset.vectors.metric import Metric
from openset.vectors.neighbours import kneighbors

_NEIGHBOURS = 3, 10
_ROWS_PER_NEIGHBOUR = 12  # a small pile has small clusters, which more neighbours would blur
_STEPS = 3


class NeighbourGraph:
    """Each row's nearest rows, starting with itself."""

    def __init__(self, rows: Tensor, metric: Metric) -> None:
        self.distances, self.indices = kneighbors(rows, rows, 1 + _NEIGHBOURS[1], metric.distance)

    def core_rows(self, count: int, reach: float) -> Tensor:
        """A mask of DBSCAN's core points: `count` others, or all in the graph, are within reach."""
        return (self.distances[:, 1:] <= reach).sum(1) >= min(count, _NEIGHBOURS[1])

    def adjacency(self, reach: float) -> csr_array:
        """1 between rows that are each other's neighbours, and 1/2 where only one is."""
        count = len(self.indices)
        used = 1 + int(np.clip(count // _ROWS_PER_NEIGHBOUR, *_NEIGHBOURS))
        near = self.distances[:, :used] <= self.distances[:, :1].clamp_min(reach)
        ends = near.nonzero()[:, 0].numpy(), self.indices[:, :used][near].numpy()
        halves = csr_array((np.full(len(ends[0]), 0.5, np.float32), ends), shape=(count, count))
        return halves + halves.T


def smoothed(rows: Tensor, adjacency: csr_array, metric: Metric) -> Tensor:
    values, weights = rows.numpy(), adjacency.sum(1)[:, None]
    for _ in range(_STEPS):
        values = adjacency @ values / weights
    return metric.normalised(torch.from_numpy(values))
