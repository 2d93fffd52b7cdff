"""A 2-D map of embeddings, by t-SNE."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from torch import Tensor

from openset.data.sample import Array
from openset.geometry import unit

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
    vectors = unit(embeddings[rows]).numpy()
    if len(np.unique(vectors, axis=0)) < _MIN_POINTS:
        return []
    vectors = PCA(min(_COMPONENTS, *vectors.shape), random_state=0).fit_transform(vectors)
    places = TSNE(perplexity=min(30, len(rows) / 4), max_iter=500, random_state=0).fit_transform(
        vectors
    )
    places = 100 * (places - places.min(0)) / np.maximum(np.ptp(places, axis=0), 1e-9)
    return [
        Point(round(x, 1), round(y, 1), colour_of(colours[row]), titles[row])
        for row, (x, y) in zip(rows, places.tolist(), strict=True)
    ]


def colour_of(number: int) -> str | None:
    if number < 0:
        return None
    return f"hsl({(205 + number * _GOLDEN_ANGLE) % 360:.0f} 70% {(42, 58, 50)[number % 3]}%)"
