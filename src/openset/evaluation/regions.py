"""The decision regions of a model of two numeric features."""

import numpy as np
import torch
from matplotlib.colors import to_rgb

from openset.measuring.evaluation import Evaluation
from openset.model.classifier import OpenSetClassifier
from openset.reports.charts import as_uri, new_axes
from openset.reports.embedding_map import colour_of

_GRID = 220
_MARGIN = 0.25
_MAX_POINTS = 1500
_UNKNOWN_SHADE = (0.87, 0.87, 0.87)


def decision_regions(
    model: OpenSetClassifier, evaluation: Evaluation, reject_rate: float | None
) -> str | None:
    columns = model.record.columns
    if len(columns) != 2 or any(column.categories for column in columns):
        return None
    step = -(-len(evaluation.truth) // _MAX_POINTS)
    tested, truth = evaluation.embeddings[::step, :2].numpy(), evaluation.truth[::step].numpy()
    # A single wild row must not shrink the rest to a dot.
    shown = np.concatenate([tested, model.real_examples.embeddings[:, :2]])
    low, high = np.quantile(shown, [0.005, 0.995], axis=0)
    margin = _MARGIN * np.maximum(high - low, 1e-3)
    low, high = low - margin, high + margin
    grid = np.stack(np.meshgrid(*np.linspace(low, high, _GRID).T), axis=2).reshape(-1, 2)
    grid = np.pad(grid, [(0, 0), (0, model.n_features - 2)])  # rows that lack no value
    answers = model.pipeline.predict(torch.from_numpy(grid).float(), reject_rate).answers

    colours = np.array([to_rgb(str(colour_of(number))) for number in range(len(model.classes))])
    shades = np.vstack([0.7 + 0.3 * colours, _UNKNOWN_SHADE])  # the answer -1 takes the last
    scale, centre = np.array([(column.scale, column.centre) for column in columns]).T
    (left, bottom), (right, top), points = (v * scale + centre for v in (low, high, tested))
    axes = new_axes(columns[0].name, columns[1].name, size=(6, 4.4))
    picture = shades[answers].reshape(_GRID, _GRID, 3)
    axes.imshow(picture, extent=(left, right, bottom, top), origin="lower", aspect="auto")
    (x, y), known = points.T, truth >= 0
    axes.scatter(x[known], y[known], 16, colours[truth[known]], edgecolors="white", linewidths=0.4)
    axes.scatter(x[~known], y[~known], 14, "#222222", marker="x", linewidths=0.8)
    axes.set(xlim=(left, right), ylim=(bottom, top))
    return as_uri(axes)
