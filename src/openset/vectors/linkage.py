"""Agglomerative clustering in one float32 matrix.

SciPy's would hold two float64 copies, which for 20,000 rows is twice the memory.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from openset.data.sample import Array
from openset.runtime.threads import side_by_side
from openset.vectors.geometry import Distance

Linkage = Literal["average", "complete", "ward"]
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Dendrogram:
    """The merges, lowest first. Each names one row of either side, and both sides' sizes."""

    heights: Array
    rows: Array
    sizes: Array

    def clusters_after(self, merges: int) -> Array:
        return components(self.rows[:merges].T, len(self.heights) + 1)

    def merges_below(self, height: float) -> int:
        return int(np.searchsorted(self.heights, height, side="right"))

    def height_after(self, merges: int) -> float:
        """Halfway between that merge and the next."""
        return float(self.heights[max(merges - 1, 0) : merges + 1].mean())

    def merges_for(self, clusters: int, min_size: int = 1) -> int:
        """The most merges that leave this many clusters of `min_size`, or as near as can be."""
        change = (self.sizes.sum(1) >= min_size) - (self.sizes >= min_size).sum(1)
        at_first = (len(self.heights) + 1) * (min_size <= 1)
        miss = np.abs(np.cumsum([at_first, *change]) - clusters)
        return int(np.flatnonzero(miss == miss.min())[-1])


def components(pairs: Array, count: int) -> Array:
    """A number for each of `count` rows, which linked rows share. `pairs` is 2 x links."""
    graph = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1])


@torch.no_grad()
def link(rows: Tensor, distance: Distance, linkage: Linkage) -> Dendrogram:
    """By the nearest-neighbour chain, in time and memory that grow as the square of the rows.

    Ward's linkage needs a distance in proportion to the squared Euclidean one.
    """
    count = len(rows)
    matrix = np.empty((count, count), dtype=np.float32)

    def measure(start: int) -> None:
        # Each pair is measured once: the chain would loop on a matrix that is not quite symmetric.
        stop = start + _ROWS_AT_ONCE
        block = distance(rows[start:stop], rows[:stop]).numpy()
        block[:, start:] = np.minimum(block[:, start:], block[:, start:].T)
        matrix[start:stop, :stop], matrix[:stop, start:stop] = block, block.T

    side_by_side(measure, range(0, count, _ROWS_AT_ONCE), _ROWS_AT_ONCE * count)
    np.fill_diagonal(matrix, np.inf)

    sizes = np.ones(count, dtype=np.float32)
    gone = np.zeros(count, dtype=np.float32)  # infinite for rows that were merged away
    merges = np.empty((count - 1, 5))
    chain: list[int] = []
    for merge in merges:
        chain = chain or [int(gone.argmin())]
        while True:
            away = matrix[chain[-1]] + gone
            nearest = int(away.argmin())
            if len(chain) > 1 and away[chain[-2]] <= away[nearest]:
                break
            chain.append(nearest)
        a, b = chain.pop(), chain.pop()
        merge[:] = matrix[a, b], a, b, sizes[a], sizes[b]
        if linkage == "complete":
            joined = np.maximum(matrix[a], matrix[b])
        else:
            third = sizes if linkage == "ward" else 0
            joined = (sizes[a] + third) * matrix[a] + (sizes[b] + third) * matrix[b]
            joined = (joined - third * matrix[a, b]) / (sizes[a] + sizes[b] + third)
            # Rounding must not bring the union nearer to a row than either side was.
            joined = np.maximum(joined, np.minimum(matrix[a], matrix[b]))
        matrix[a], matrix[:, a] = joined, joined
        sizes[a] += sizes[b]
        gone[b] = np.inf

    merges = merges[np.argsort(merges[:, 0], kind="stable")]
    return Dendrogram(merges[:, 0], merges[:, 1:3].astype(int), merges[:, 3:].astype(int))
