"""How good a cut of the tree is: are its clusters distinct, and as far apart as classes?"""

import math

import torch
from torch import Tensor

from openset.data.sample import Array
from openset.vectors.geometry import class_means, distances, in_chunks


def separation(rows: Tensor, smooth: Tensor, clusters: Array) -> float:
    """Smoothed rows alone would favour too many clusters, and plain ones too few."""
    labels = torch.from_numpy(clusters).long()
    return silhouette(smooth, labels) * math.sqrt(max(silhouette(rows, labels), 0))


def silhouette(rows: Tensor, labels: Tensor) -> float:
    """Rousseeuw's (1987), on squared distances, whose means follow from the clusters' centres."""
    rows, sizes = rows - rows.mean(0), labels.bincount()
    centres, spreads = _centres_and_spreads(rows, labels)

    def widths(part: Tensor, own: Tensor) -> Tensor:
        to_each, size = distances(part, centres).square() + spreads, sizes[own]
        within = to_each.gather(1, own[:, None])[:, 0] * size / (size - 1).clamp_min(1)
        to_next = to_each.scatter(1, own[:, None], torch.inf).amin(1)
        return (to_next - within) / to_next.maximum(within).clamp_min(1e-12) * (size > 1)

    return float(in_chunks(widths, rows, labels).mean())


def squared_gaps(rows: Tensor, clusters: Array) -> Tensor:
    """For each cluster: the mean squared distance from its rows to those of the nearest other."""
    centres, spreads = _centres_and_spreads(rows - rows.mean(0), torch.from_numpy(clusters).long())
    between = distances(centres, centres).square() + spreads + spreads[:, None]
    return between.fill_diagonal_(torch.inf).amin(1)


def _centres_and_spreads(rows: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    count = int(labels.max()) + 1
    centres = class_means(rows, labels, count)
    return centres, class_means((rows - centres[labels]).square().sum(1), labels, count)
