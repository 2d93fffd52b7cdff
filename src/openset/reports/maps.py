"""The reports' map of embeddings, by t-SNE."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from torch import Tensor

from openset.data.sample import Array
from openset.reports.charts import colour_of
from openset.runtime.threads import one_thread
from openset.vectors.space import Metric

_MAX_POINTS = 1000
_MIN_POINTS = 5
_COMPONENTS = 50
_ANGLE = 0.8  # scikit-learn's manual finds little change in the result up to here


class Point(NamedTuple):
    x: float
    y: float
    colour: str | None  # None draws a cross
    title: str


@one_thread()
def map_points(
    embeddings: Tensor, metric: Metric, colours: Array, titles: Sequence[str]
) -> list[Point]:
    """A sample of the rows, placed within 0 to 100. A negative colour number is a cross."""
    rows = np.sort(np.random.default_rng(0).permutation(len(embeddings))[:_MAX_POINTS])
    vectors = metric.normalised(embeddings[rows]).numpy()
    if len(np.unique(vectors, axis=0)) < _MIN_POINTS or vectors.shape[1] < 2:
        return []
    vectors = PCA(min(_COMPONENTS, *vectors.shape), random_state=0).fit_transform(vectors)
    tsne = TSNE(perplexity=min(30, len(rows) / 4), max_iter=500, angle=_ANGLE, random_state=0)
    places = tsne.fit_transform(vectors)
    places = 100 * (places - places.min(0)) / np.maximum(np.ptp(places, axis=0), 1e-9)
    placed = zip(rows, places.astype(float).round(1).tolist(), strict=True)
    return [Point(x, y, colour_of(colours[i]), titles[i]) for i, (x, y) in placed]
