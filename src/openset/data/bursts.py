"""Finds the near-copies in each class: bursts, video frames, many shots of one shelf.

If they fell on both sides of a split, held-out images would look more familiar than new ones do,
and the threshold would be far too strict.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from sklearn.cluster import KMeans

from openset.data.sample import Array

_BLOCK = 2000
# A high quantile is a distance between bursts even when one burst is most of its class.
_SPREAD_QUANTILE = 0.9
_SMALL_CLASS = 30
# Pixels tell a copy from a look-alike less well than embeddings do, so their cut is lower.
_PIXEL_FACTOR = 0.6


def group_embeddings(embeddings: Array, labels: Array, given: Sequence[str], cut: float) -> Array:
    """A group number per row. `given` names, where not empty, are taken as they are.

    Within a class, rows merge by average linkage on cosine distance up to `cut` times the
    class's spread.
    """
    return _group(embeddings, labels, given, np.full(labels.max() + 1, cut))


def group_thumbnails(thumbnails: Array, labels: Array, given: Sequence[str], cut: float) -> Array:
    """The same from raw pixels, for a network that has yet to be trained."""
    pixels = thumbnails.reshape(len(thumbnails), -1).astype(np.float32)
    pixels -= pixels.mean(axis=0)
    # Thumbnails vary in about ten directions, so chance neighbours close in as n ** (-2 / 10).
    crowding = (_SMALL_CLASS / np.maximum(np.bincount(labels), _SMALL_CLASS)) ** 0.2
    return _group(pixels, labels, given, cut * _PIXEL_FACTOR * crowding)


def _group(vectors: Array, labels: Array, given: Sequence[str], cuts: Array) -> Array:
    names, groups = np.unique(np.asarray(given, dtype=object), return_inverse=True)
    unnamed = np.array([not name for name in given])
    classes = {c: np.flatnonzero(unnamed & (labels == c)) for c in np.unique(labels[unnamed])}
    spreads = {c: _spread(vectors, rows) for c, rows in classes.items() if len(rows) > 1}
    # A class that is a single burst has no spread of its own to go by.
    least_spread = float(np.median(list(spreads.values()))) / 2 if spreads else 0.0

    next_group = len(names)
    for label, rows in classes.items():
        height = cuts[label] * max(spreads.get(label, 0.0), least_spread)
        for block in _blocks(vectors, rows):
            members = np.zeros(1, dtype=int)
            if len(block) > 1:
                tree = linkage(_distances(vectors[block]), "average")
                members = fcluster(tree, height, "distance") - 1
            groups[block] = next_group + members
            next_group += members.max() + 1
    return np.unique(groups, return_inverse=True)[1]


def _spread(vectors: Array, rows: Array) -> float:
    sample = rows[:: -(-len(rows) // 500)]
    return float(np.quantile(_distances(vectors[sample]), _SPREAD_QUANTILE))


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12))


def _distances(vectors: Array) -> Array:
    unit = _unit(vectors.astype(np.float64))
    return np.asarray(squareform(np.maximum(1 - unit @ unit.T, 0), checks=False))


def _blocks(vectors: Array, rows: Array) -> Iterator[Array]:
    """Halve a large class by k-means, which keeps near-copies together, until linkage is cheap."""
    pending = [rows]
    while pending:
        rows = pending.pop()
        if len(rows) <= _BLOCK:
            yield rows
            continue
        side = KMeans(2, n_init=1, max_iter=10, random_state=0).fit_predict(_unit(vectors[rows]))
        if side.min() == side.max():
            side = np.arange(len(rows)) % 2
        pending += [rows[side == 0], rows[side == 1]]
