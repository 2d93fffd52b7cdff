"""Cosine distances within a class, in blocks small enough to compare every pair."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform
from sklearn.cluster import KMeans

from openset.data.sample import Array
from openset.data.splits import members_of

_BLOCK = 2000
# Keeps every ratio of distances finite, also between equal rows.
_LEAST_DISTANCE = 1e-9
_SAMPLE = 5000

VectorsOf = Callable[[Array], Array]  # of some rows


def pair_distances(vectors: Array) -> Array:
    unit = _unit(vectors.astype(np.float64))
    distances: Array = np.maximum(1 - unit @ unit.T, _LEAST_DISTANCE)
    np.fill_diagonal(distances, 0)
    return distances


def step_distances(vectors: Array) -> Array:
    """From each row to the next."""
    unit = _unit(vectors.astype(np.float64))
    return np.asarray(np.maximum(1 - np.einsum("ij,ij->i", unit[:-1], unit[1:]), _LEAST_DISTANCE))


def to_neighbour(distances: Array, rank: int) -> Array:
    """Each row's distance to its nearest neighbour (rank 1), its second nearest, and so on."""
    return np.partition(distances, rank, axis=1)[:, rank]


def merge_tree(distances: Array) -> Array:
    """Average linkage, as SciPy lists its merges."""
    return np.asarray(linkage(squareform(distances, checks=False), "average"))


def blocks(vectors: Array) -> Iterator[Array]:
    """The rows of each block. A large class is halved by k-means, which keeps bursts together."""
    pending = [np.arange(len(vectors))]
    while pending:
        rows = pending.pop()
        if len(rows) <= _BLOCK:
            yield rows
            continue
        side = KMeans(2, n_init=1, max_iter=10, random_state=0).fit_predict(_unit(vectors[rows]))
        if side.min() == side.max():
            side = np.arange(len(rows)) % 2
        pending += [rows[side == 0], rows[side == 1]]


def without_variation(vectors_of: VectorsOf, bursts: Array) -> VectorsOf:
    """Vectors that are half whitened by their covariance within these bursts."""
    members = [rows[:: 1 + len(rows) // 50] for rows in members_of(bursts) if len(rows) > 1]
    parts = [_unit(vectors_of(rows)) for rows in members[:: 1 + sum(map(len, members)) // _SAMPLE]]
    centre, residuals = np.vstack(parts).mean(0), np.vstack([part - part.mean(0) for part in parts])
    variances, directions = np.linalg.eigh(residuals.T.astype(np.float64) @ residuals)
    whiten = directions / np.sqrt(variances + variances.mean() + _LEAST_DISTANCE)
    return lambda rows: (_unit(vectors_of(rows)) - centre) @ whiten.astype(np.float32)


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12))
