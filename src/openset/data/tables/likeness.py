"""Measures whether the rows that share a value in one column are rows of one subject.

Both measures take `codes`, which number the column's values in their sorted order.
"""

import numpy as np

from openset.data.sample import Array

_DEVIATIONS = 4  # beyond chance, although every column of a wide table is tried
_INDEPENDENT_FEATURES = 3  # features go together, so more of them count as no more evidence
_MOSTLY = 0.95
_MAX_CHANCE = 0.8
_LEAST_REPEATS = 10


def class_residuals(values: Array, labels: Array) -> Array:
    """Each number's rank less its class's mean rank, at unit variance; 0 where it is missing."""
    present, residuals = ~np.isnan(values), np.zeros(len(values))
    ordered, labels = np.sort(values[present]), labels[present]
    ranks = sum(np.searchsorted(ordered, values[present], side) for side in ("left", "right"))
    means = np.bincount(labels, ranks) / np.bincount(labels).clip(1)
    residuals[present] = ranks - means[labels]
    return residuals / (residuals.std() or 1)


def likeness(codes: Array, residuals: Array) -> float:
    """The share of the variance in `residuals` that lies between subjects; 0 if chance explains it.

    It is an intraclass correlation in which each value is compared with the next alone. The rows
    of one rating are alike too, but they are nearly as like the rows of the next rating.
    """
    sizes, n_features = np.bincount(codes), int(residuals.any(axis=0).sum())
    if not n_features or len(sizes) < 2 or sizes.max() < 2:
        return 0.0
    means = np.stack([np.bincount(codes, column) for column in residuals.T], 1) / sizes[:, None]
    freedom = len(codes) - len(sizes)
    within = np.square(residuals - means[codes]).sum() / freedom / n_features
    weights = 1 / (1 / sizes[1:] + 1 / sizes[:-1])
    between = (weights * np.square(np.diff(means, axis=0)).sum(1)).mean() / n_features
    log_error = np.sqrt((2 / len(weights) + 2 / freedom) / min(n_features, _INDEPENDENT_FEATURES))
    if between <= within * np.exp(_DEVIATIONS * log_error):
        return 0.0
    return float((between - within) / (2 * weights.mean()))


def each_has_one_class(codes: Array, labels: Array) -> bool:
    """As a patient has one diagnosis, and where chance would not explain that."""
    pairs, counts = np.unique(codes * (labels.max() + 1) + labels, return_counts=True)
    largest = np.zeros(codes.max() + 1)
    np.maximum.at(largest, pairs // (labels.max() + 1), counts)
    repeats, chance = len(codes) - len(largest), np.bincount(labels).max() / len(labels)
    is_telling = repeats >= _LEAST_REPEATS and chance <= _MAX_CHANCE
    return bool(is_telling and (largest - 1).sum() >= _MOSTLY * repeats)
