"""Cosine distances within a class, from embeddings or from the spectra of thumbnails."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.fft import rfft2
from scipy.spatial.distance import squareform
from sklearn.cluster import KMeans

from openset.data.images.bursts.rules import RULES
from openset.data.images.near_duplicates import OPPONENT_COLOURS, SIDE
from openset.data.sample import Array
from openset.data.splits import members_of

_BLOCK = 2000
# Keeps every ratio of distances finite, also between equal rows.
_LEAST_DISTANCE = 1e-9
_SAMPLE = 5000

VectorsOf = Callable[[Array], Array]  # gives the vectors of some rows


def spectra(thumbnails: Array) -> Array:
    """The Fourier amplitudes of each thumbnail. Unlike pixels, they survive a camera's shake."""
    channels = thumbnails.astype(np.float32) @ OPPONENT_COLOURS
    channels -= channels.mean(axis=(1, 2), keepdims=True)
    # Fade the borders, where things enter and leave the frame.
    fade = np.sqrt(np.hanning(SIDE + 2)[1:-1], dtype=np.float32)
    waves = rfft2(channels * np.outer(fade, fade)[..., None], axes=(1, 2))
    return np.asarray(np.abs(waves).reshape(len(thumbnails), -1) ** RULES.spectrum_power)


def pair_distances(vectors: Array) -> Array:
    unit = _unit(vectors.astype(np.float64))
    distances: Array = np.maximum(1 - unit @ unit.T, _LEAST_DISTANCE)
    np.fill_diagonal(distances, 0)
    return distances


def step_distances(vectors: Array) -> Array:
    """The distance from each row to the next."""
    unit = _unit(vectors.astype(np.float64))
    return np.asarray(np.maximum(1 - np.einsum("ij,ij->i", unit[:-1], unit[1:]), _LEAST_DISTANCE))


def kth_distance(distances: Array, rank: int) -> Array:
    """Each row's distance to its nearest neighbour (rank 1), its second nearest, and so on."""
    return np.partition(distances, rank, axis=1)[:, rank]


def average_linkage(distances: Array) -> Array:
    """The dendrogram, in SciPy's format."""
    return np.asarray(linkage(squareform(distances, checks=False), "average"))


def blocks(vectors: Array) -> Iterator[Array]:
    """Blocks of rows small enough to compare every pair. Halving by k-means keeps bursts whole."""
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


def whitened_within(vectors_of: VectorsOf, bursts: Array) -> VectorsOf:
    """The vectors, partly whitened by their covariance within these bursts."""
    members = [rows[:: 1 + len(rows) // 50] for rows in members_of(bursts) if len(rows) > 1]
    parts = [_unit(vectors_of(rows)) for rows in members[:: 1 + sum(map(len, members)) // _SAMPLE]]
    centre, residuals = np.vstack(parts).mean(0), np.vstack([part - part.mean(0) for part in parts])
    variances, directions = np.linalg.eigh(residuals.T.astype(np.float64) @ residuals)
    whiten = directions / np.sqrt(variances + variances.mean() + _LEAST_DISTANCE)
    return lambda rows: (_unit(vectors_of(rows)) - centre) @ whiten.astype(np.float32)


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12))
