"""Cosine distances within a class, from embeddings or from the spectra of thumbnails."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.fft import rfft2
from scipy.spatial.distance import squareform

from openset.data.images.bursts.rules import RULES
from openset.data.images.near_duplicates import OPPONENT_COLOURS, SIDE
from openset.data.sample import Array
from openset.data.splits import members_of

BLOCK = 2000
# Keeps every ratio of distances finite, also between equal rows.
_LEAST_DISTANCE = 1e-9
_SAMPLE = 5000
_IN_CACHE = 64  # thumbnails, whose spectra fit the processor's cache

VectorsOf = Callable[[Array], Array]  # gives a copy of the vectors of some rows


def spectra(thumbnails: Array) -> Array:
    """The Fourier amplitudes of each thumbnail. Unlike pixels, they survive a camera's shake."""
    # Fade the borders, where things enter and leave the frame.
    fade = np.sqrt(np.hanning(SIDE + 2)[1:-1], dtype=np.float32)
    amplitudes = np.empty((len(thumbnails), 3, SIDE, SIDE // 2 + 1), np.float32)
    for start in range(0, len(thumbnails), _IN_CACHE):
        part = slice(start, start + _IN_CACHE)
        pixels = thumbnails[part].reshape(-1, SIDE**2, 3).astype(np.float32)
        channels = OPPONENT_COLOURS.T @ pixels.swapaxes(1, 2)
        channels -= channels.mean(axis=2, keepdims=True)
        waves = rfft2(channels.reshape(-1, 3, SIDE, SIDE) * np.outer(fade, fade))
        amplitudes[part] = np.abs(waves) ** RULES.spectrum_power
    return amplitudes.reshape(len(thumbnails), -1)


def pair_distances(vectors: Array) -> Array:
    unit = vectors / _lengths(vectors)[:, None]
    distances: Array = unit @ unit.T
    np.maximum(np.subtract(1, distances, out=distances), _LEAST_DISTANCE, out=distances)
    np.fill_diagonal(distances, 0)
    return distances


def step_distances(vectors: Array) -> Array:
    """The distance from each row to the next."""
    lengths = _lengths(vectors)
    cosines = _products(vectors[:-1], vectors[1:]) / (lengths[:-1] * lengths[1:])
    return np.asarray(np.maximum(1 - cosines, _LEAST_DISTANCE))


def kth_distance(distances: Array, rank: int) -> Array:
    """Each row's distance to its nearest neighbour (rank 1), its second nearest, and so on."""
    return nearest_distances(distances, rank)[:, rank]


def nearest_distances(distances: Array, rank: int) -> Array:
    """Each row's `kth_distance`s, from rank 0 to this one."""
    return np.sort(np.partition(distances, rank, axis=1)[:, : rank + 1], axis=1)


def average_linkage(distances: Array) -> Array:
    """The dendrogram, in SciPy's format."""
    return np.asarray(linkage(squareform(distances, checks=False), "average"))


def blocks(vectors: Array) -> Iterator[Array]:
    """Blocks of rows small enough to compare every pair. Halving by k-means keeps bursts whole.

    Many vectors are scaled to unit length in place, since a copy would take much memory.
    """
    if len(vectors) > BLOCK:
        vectors /= _lengths(vectors).astype(vectors.dtype)[:, None]
    pending = [np.arange(len(vectors))]
    while pending:
        rows = pending.pop()
        if len(rows) <= BLOCK:
            yield rows
            continue
        from sklearn.cluster import KMeans  # it takes a second, and small data needs none

        halves = KMeans(2, n_init=1, max_iter=10, random_state=0, copy_x=False)
        side = halves.fit_predict(vectors if len(rows) == len(vectors) else vectors[rows])
        if side.min() == side.max():
            side = np.arange(len(rows)) % 2
        pending += [rows[side == 0], rows[side == 1]]


def whitened_within(vectors_of: VectorsOf, bursts: Array) -> VectorsOf:
    """The vectors, partly whitened by their covariance within these bursts."""
    members = [rows[:: 1 + len(rows) // 50] for rows in members_of(bursts, 2)]
    parts = [_unit(vectors_of(rows)) for rows in members[:: 1 + sum(map(len, members)) // _SAMPLE]]
    centre, residuals = np.vstack(parts).mean(0), np.vstack([part - part.mean(0) for part in parts])
    variances, directions = np.linalg.eigh(residuals.T.astype(np.float64) @ residuals)
    whiten = directions / np.sqrt(variances + variances.mean() + _LEAST_DISTANCE)
    return lambda rows: (_unit(vectors_of(rows)) - centre) @ whiten.astype(np.float32)


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / _lengths(vectors).astype(vectors.dtype)[:, None])


def _lengths(vectors: Array) -> Array:
    return np.asarray(np.maximum(np.sqrt(_products(vectors, vectors)), 1e-12))


def _products(these: Array, those: Array) -> Array:
    """Of each row with its counterpart, in float64 and without a copy of the rows."""
    return np.asarray(np.einsum("ij,ij->i", these, those, dtype=np.float64))
