"""Learns from a model's known classes how wide a class is."""

import numpy as np
import torch
from sklearn.metrics import normalized_mutual_info_score

from openset.stages.examples import Examples
from openset.vectors.linkage import link
from openset.vectors.metric import Metric
from openset.vectors.space import HALF_SHRINKAGE, Space

_ROUNDS = 4
_LEAST_CLASSES = 4  # fewer classes are too few to whiten by
_CLASSES_PER_ROUND = 30
_ROWS_PER_CLASS = 40
_MIN_CLUSTER = 5
# One class shows how wide a class is, but not how far off the next one lies.
_SINGLE_CLASS_MARGIN = 2


def learn_granularity(known: Examples, seed: int, metric: Metric) -> tuple[Space, float]:
    """The space, and the height of average linkage at which known classes are best recovered."""
    classes, rng = known.labels.unique().numpy(), np.random.default_rng(seed)
    learned = metric.is_angular and len(classes) >= _LEAST_CLASSES
    if learned:
        space = Space.fit(metric, known.embeddings, known.labels, HALF_SHRINKAGE)
    else:
        space = Space.unwhitened(metric, known.embeddings)
    heights = []
    for _ in range(_ROUNDS):
        trial_classes, trial_space = classes, space
        if learned:
            # New classes will not have shaped the space, so neither may those of the trial.
            trial_classes = rng.permutation(classes)[: min(len(classes) // 2, _CLASSES_PER_ROUND)]
            others = known[~np.isin(known.labels, trial_classes)]
            trial_space = Space.fit(metric, others.embeddings, others.labels, HALF_SHRINKAGE)
        members = (np.flatnonzero(known.labels == label) for label in trial_classes)
        rows = [rng.permutation(of_class)[:_ROWS_PER_CLASS] for of_class in members]
        heights += _best_heights(known[torch.from_numpy(np.concatenate(rows))], trial_space)
    return space, float(np.mean(heights))


def _best_heights(trial: Examples, space: Space) -> list[float]:
    """The lowest cut with the best NMI, and the highest with the right count."""
    tree = link(space.project(trial.embeddings), space.metric.distance, "average")
    rows, n_classes = len(trial), len(trial.labels.unique())
    if n_classes == 1:
        return [_SINGLE_CLASS_MARGIN * float(tree.heights[-1])]
    counts = np.unique(np.geomspace(n_classes, max(n_classes, rows // 2), 25).round().astype(int))
    cuts = (tree.clusters_after(rows - count) for count in counts)
    scores = [normalized_mutual_info_score(trial.labels, clusters) for clusters in cuts]
    min_size = max(1, min(_MIN_CLUSTER, rows // n_classes // 2))
    finest = float(tree.heights[max(0, rows - counts[np.argmax(scores)] - 1)])
    return [finest, tree.height_after(tree.merges_for(n_classes, min_size))]
