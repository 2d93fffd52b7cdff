"""The default way to cluster, `linkage`.

Each input is first averaged with its neighbours. The styles of one kind run into each other, so
they are drawn together. Different kinds have few neighbours in common, and stay apart.
"""

import math
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from openset.data.sample import Array
from openset.data.splits import members_of
from openset.model.evaluable import EvaluableModel
from openset.openworld.granularity import learn_granularity
from openset.openworld.merge_tree import STRAY, MergeTree, by_size
from openset.vectors.geometry import class_means, distances, in_chunks
from openset.vectors.linkage import link
from openset.vectors.metric import Metric
from openset.vectors.neighbours import kneighbors

_NEIGHBOURS = 3, 10
_ROWS_PER_NEIGHBOUR = 12  # a small pile has small clusters, which more neighbours would blur
_SMOOTHING_STEPS = 3
_MAX_COUNT = 1000  # that is found without being asked for
_COUNTS_TRIED = 50
_REFINEMENTS = 5
# Clusters that lie nearer than this share of a known class's width are styles of one kind.
_LEAST_GAP = 0.85
_CLEAR = 0.7  # a separation that leaves no doubt
_STEPS = 1.3, 3  # how many times more or fewer clusters a finer or coarser cut has


class _Quality(NamedTuple):
    are_kinds: bool
    separation: float


class NeighbourTree(MergeTree):
    """Ward's linkage on smoothed rows. Those with too few others near them are strays."""

    def _grow(self, model: EvaluableModel, embeddings: Tensor) -> None:
        self._metric = metric = model.task.metric
        space, self._height = learn_granularity(model.real_examples, self._seed, metric)
        self._rows = in_chunks(space.project, embeddings)
        self._distance, self._plain = metric.distance, self._rows[self._linked]
        graph = NeighbourGraph(self._plain, metric)
        self._is_noise = ~graph.core_rows(self._min_size - 1, self._height).numpy()
        self._smooth = smoothed(self._plain, graph.adjacency(self._height), metric)
        # One wild row would move the mean so far that float32 could not tell the others apart.
        centred = self._smooth - self._smooth.median(0).values
        self._tree = link(centred, lambda a, b: distances(a, b).square(), "ward")

    @cached_property
    def _cuts(self) -> dict[int, _Quality]:
        """By the number of clusters, in rising order."""
        most = min(len(self._linked) // max(2, self._min_size), _MAX_COUNT)
        found = {}
        counts = np.geomspace(2, max(2, most), _COUNTS_TRIED).round().astype(int)
        for count in np.unique(counts[counts <= most]).tolist():
            clusters = self._tree.clusters_after(self._tree.merges_for(count, self._min_size))
            clusters = by_size(np.where(self._is_noise, STRAY, clusters), self._min_size)
            found[count] = _Quality(False, 0)
            if clusters.max() > 0:
                placed = clusters != STRAY
                plain, smooth, clusters = (
                    self._plain[placed],
                    self._smooth[placed],
                    clusters[placed],
                )
                are_kinds = typical_gap(plain, clusters, self._metric) >= _LEAST_GAP * self._height
                found[count] = _Quality(are_kinds, separation(plain, smooth, clusters))
        return found

    def counts_beside(self, count: int) -> tuple[int | None, int | None]:
        fewer = [n for n in self._cuts if count / _STEPS[1] <= n <= count / _STEPS[0]]
        more = [n for n in self._cuts if count * _STEPS[0] <= n <= count * _STEPS[1]]
        coarser, finer = (
            max(counts, key=lambda n: self._cuts[n].separation, default=None)
            for counts in (fewer, more)
        )
        return coarser or (1 if count > 1 else None), finer

    def _natural_cut(self) -> tuple[int, int]:
        scores = {n: quality.separation for n, quality in self._cuts.items() if quality.are_kinds}
        # Beside one very distant kind, all the others would look like a single cluster.
        clear = [
            n for (_, before), (n, score) in pairwise(scores.items()) if score > max(before, _CLEAR)
        ]
        best = max([*clear, max(scores, key=scores.__getitem__, default=1)])
        return self._tree.merges_for(best, self._min_size), self._min_size

    def _refined(self, clusters: Array, min_size: int, *, is_asked: bool) -> Array:
        strays = self._is_noise.copy()
        if is_asked:  # a cluster that is mostly strays may then be a kind that varies widely
            for rows in members_of(clusters):
                strays[rows] &= 2 * (~strays[rows]).sum() > max(len(rows), 2 * min_size - 1)
        return self._moved_to_centres(by_size(np.where(strays, STRAY, clusters), min_size))

    def _moved_to_centres(self, clusters: Array) -> Array:
        """A merge cannot be undone, so rows then move to the nearest centre, as in k-means."""
        placed, count = clusters != STRAY, int(clusters.max()) + 1
        rows = self._metric.normalised((self._plain + self._smooth)[placed] / 2)
        labels = torch.from_numpy(clusters[placed])
        for _ in range(_REFINEMENTS if count > 1 else 0):
            centres = self._metric.normalised(class_means(rows, labels, count))
            moved = self._distance(rows, centres).argmin(1)
            if moved.bincount(minlength=count).min() < labels.bincount().min().clamp_max(
                self._min_size
            ):
                break
            labels = moved
        clusters[placed] = labels.numpy()
        return clusters

    def _representatives(self, members: list[Array]) -> tuple[Tensor, Tensor]:
        means = torch.stack([self._rows[rows].mean(0) for rows in members])
        return self._metric.normalised(means), torch.arange(len(members))


class NeighbourGraph:
    """Each row's nearest rows, starting with itself."""

    def __init__(self, rows: Tensor, metric: Metric) -> None:
        self.distances, self.indices = kneighbors(rows, rows, 1 + _NEIGHBOURS[1], metric.distance)

    def core_rows(self, count: int, reach: float) -> Tensor:
        """A mask of DBSCAN's core points: `count` others, or all in the graph, are within reach."""
        return (self.distances[:, 1:] <= reach).sum(1) >= min(count, _NEIGHBOURS[1])

    def adjacency(self, reach: float) -> csr_array:
        """1 between rows that are each other's neighbours, and 1/2 where only one is."""
        count = len(self.indices)
        used = 1 + int(np.clip(count // _ROWS_PER_NEIGHBOUR, *_NEIGHBOURS))
        near = self.distances[:, :used] <= self.distances[:, :1].clamp_min(reach)
        ends = near.nonzero()[:, 0].numpy(), self.indices[:, :used][near].numpy()
        halves = csr_array((np.full(len(ends[0]), 0.5, np.float32), ends), shape=(count, count))
        return halves + halves.T


def smoothed(rows: Tensor, adjacency: csr_array, metric: Metric) -> Tensor:
    values, weights = rows.numpy(), adjacency.sum(1)[:, None]
    for _ in range(_SMOOTHING_STEPS):
        values = adjacency @ values / weights
    return metric.normalised(torch.from_numpy(values))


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


def typical_gap(rows: Tensor, clusters: Array, metric: Metric) -> float:
    """The distance from a usual cluster's rows to those of the nearest other cluster."""
    centres, spreads = _centres_and_spreads(rows - rows.mean(0), torch.from_numpy(clusters).long())
    between = distances(centres, centres).square() + spreads + spreads[:, None]
    squares = between.fill_diagonal_(torch.inf).amin(1)
    if metric.is_angular:
        return float(squares.mean()) / 2
    # The lower quartile: these have no upper limit, so far clusters would hide near ones.
    return math.sqrt(squares.quantile(0.25, interpolation="lower"))


def _centres_and_spreads(rows: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    count = int(labels.max()) + 1
    centres = class_means(rows, labels, count)
    return centres, class_means((rows - centres[labels]).square().sum(1), labels, count)
