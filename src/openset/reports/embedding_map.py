"""A 2-D map of embeddings, by t-SNE."""

from collections.abc import Sequence
from colorsys import hls_to_rgb
from typing import NamedTuple

import numpy as np
from matplotlib.colors import to_hex
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from torch import Tensor

from openset.data.sample import Array

_MAX_POINTS = 1000
_MIN_POINTS = 5
_COMPONENTS = 50
_GOLDEN_ANGLE = 137.508


class Point(NamedTuple):
    x: float
    y: float
    colour: str | None  # None draws a cross
    title: str


def map_points(embeddings: Tensor, colours: Array, titles: Sequence[str]) -> list[Point]:
    """A sample of the rows, placed within 0 to 100. A negative colour number is a cross."""
    rows = np.sort(np.random.default_rng(0).permutation(len(embeddings))[:_MAX_POINTS])
    vectors = embeddings[rows].numpy()
    if len(np.unique(vectors, axis=0)) < _MIN_POINTS or vectors.shape[1] < 2:
        return []
    vectors = PCA(min(_COMPONENTS, *vectors.shape), random_state=0).fit_transform(vectors)
    tsne = TSNE(perplexity=min(30, len(rows) / 4), max_iter=500, random_state=0)
    places = tsne.fit_transform(vectors)
    places = 100 * (places - places.min(0)) / np.maximum(np.ptp(places, axis=0), 1e-9)
    placed = zip(rows, places.astype(float).round(1).tolist(), strict=True)
    return [Point(x, y, colour_of(colours[i]), titles[i]) for i, (x, y) in placed]


def colour_of(number: int) -> str | None:
    if number < 0:
        return None
    hue = (205 + number * _GOLDEN_ANGLE) % 360 / 360
    return to_hex(hls_to_rgb(hue, (0.42, 0.58, 0.5)[number % 3], 0.7))
