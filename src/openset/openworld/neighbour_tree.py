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
from sklearn.metrics import normalized_mutual_info_score
from torch import Tensor

from openset.data.sample import Array
from openset.data.splits import members_of
from openset.model.evaluable import EvaluableModel
from openset.openworld.merge_tree import CLUSTERING, STRAY, MergeTree, by_size
from openset.runtime.threads import side_by_side
from openset.stages.examples import Examples
from openset.vectors.geometry import class_means, distances, in_chunks
from openset.vectors.linkage import link
from openset.vectors.neighbours import Neighbours, kneighbors
from openset.vectors.space import HALF_SHRINKAGE, Metric, Space

_MAX_COUNT = 1000  # of clusters, unless the user asks for more
_COUNTS_TRIED = 50
_CLASSES_PER_ROUND = 30
_ROWS_PER_CLASS = 40


class _Quality(NamedTuple):
    are_kinds: bool
    separation: float


class NeighbourTree(MergeTree):
    """Ward's linkage on smoothed rows. A row with too few others near it is a stray."""

    def _grow(self, model: EvaluableModel, embeddings: Tensor) -> None:
        self._metric = metric = model.task.metric
        space, self._height = _class_width(model.real_examples, self._seed, metric)
        self._rows = in_chunks(space.project, embeddings)
        self._distance, self._plain = metric.distance, self._rows[self._linked]
        graph = kneighbors(self._plain, self._plain, 1 + CLUSTERING.max_neighbours, metric.distance)
        # As in DBSCAN, a row with too few others within reach is noise. Column 0 is the row itself.
        within_reach = (graph.distances[:, 1:] <= self._height).sum(1).numpy()
        self._is_noise = within_reach < min(self._min_size - 1, CLUSTERING.max_neighbours)
        self._smooth = metric.normalised(_smoothed(self._plain, graph, self._height))
        # One wild row would move the mean so far that float32 could not tell the others apart.
        centred = self._smooth - self._smooth.median(0).values
        self._tree = link(centred, lambda a, b: distances(a, b).square(), "ward")

    @cached_property
    def _cuts(self) -> dict[int, _Quality]:
        """The quality of the cut for each number of clusters, in rising order."""
        most = min(len(self._linked) // max(2, self._min_size), _MAX_COUNT)
        counts = np.geomspace(2, max(2, most), _COUNTS_TRIED).round().astype(int)
        tried = np.unique(counts[counts <= most]).tolist()
        qualities = side_by_side(self._quality, tried, self._plain.numel()) if tried else []
        return dict(zip(tried, qualities, strict=True))

    def _quality(self, count: int) -> _Quality:
        clusters = self._tree.clusters_after(self._tree.merges_for(count, self._min_size))
        clusters = by_size(np.where(self._is_noise, STRAY, clusters), self._min_size)
        if clusters.max() <= 0:
            return _Quality(False, 0)
        placed = clusters != STRAY
        plain, labels = self._plain[placed], torch.from_numpy(clusters[placed])
        gap = _typical_gap(plain, labels, self._metric)
        separation = _separation(plain, self._smooth[placed], labels)
        return _Quality(gap >= CLUSTERING.min_gap * self._height, separation)

    def counts_beside(self, count: int) -> tuple[int | None, int | None]:
        least, most = CLUSTERING.steps
        fewer = [n for n in self._cuts if count / most <= n <= count / least]
        more = [n for n in self._cuts if count * least <= n <= count * most]
        coarser, finer = (
            max(counts, key=lambda n: self._cuts[n].separation, default=None)
            for counts in (fewer, more)
        )
        return coarser or (1 if count > 1 else None), finer

    def _natural_cut(self) -> tuple[int, int]:
        scores = {n: quality.separation for n, quality in self._cuts.items() if quality.are_kinds}
        # Beside one very distant kind, all the others would look like a single cluster.
        floor = CLUSTERING.clear_separation
        clear = [n for before, n in pairwise(scores) if scores[n] > max(scores[before], floor)]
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
        for _ in range(CLUSTERING.refinements if count > 1 else 0):
            centres = self._metric.normalised(class_means(rows, labels, count))
            moved = self._distance(rows, centres).argmin(1)
            smallest = labels.bincount().min().clamp_max(self._min_size)
            if moved.bincount(minlength=count).min() < smallest:
                break
            labels = moved
        clusters[placed] = labels.numpy()
        return clusters

    def _representatives(self, members: list[Array]) -> tuple[Tensor, Tensor]:
        means = torch.stack([self._rows[rows].mean(0) for rows in members])
        return self._metric.normalised(means), torch.arange(len(members))


def _smoothed(rows: Tensor, graph: Neighbours, reach: float) -> Tensor:
    """Mutual neighbours have a weight of 1 in each other's mean, and one-sided ones of 1/2."""
    count, limits = len(rows), (CLUSTERING.min_neighbours, CLUSTERING.max_neighbours)
    used = 1 + int(np.clip(count // CLUSTERING.rows_per_neighbour, *limits))
    near = graph.distances[:, :used] <= graph.distances[:, :1].clamp_min(reach)
    ends = near.nonzero()[:, 0].numpy(), graph.indices[:, :used][near].numpy()
    halves = csr_array((np.full(len(ends[0]), 0.5, np.float32), ends), shape=(count, count))
    adjacency = halves + halves.T
    values, weights = rows.numpy(), adjacency.sum(1)[:, None]
    for _ in range(CLUSTERING.smoothing_steps):
        values = adjacency @ values / weights
    return torch.from_numpy(values)


def _separation(rows: Tensor, smooth: Tensor, labels: Tensor) -> float:
    """Smoothed rows alone would favour too many clusters, and plain ones too few."""
    return _silhouette(smooth, labels) * math.sqrt(max(_silhouette(rows, labels), 0))


def _silhouette(rows: Tensor, labels: Tensor) -> float:
    """The silhouette (Rousseeuw 1987) on squared distances, computed from the cluster centres."""
    rows, sizes = rows - rows.mean(0), labels.bincount()
    centres, spreads = _centres_and_spreads(rows, labels)

    def widths(part: Tensor, own: Tensor) -> Tensor:
        to_each, size = distances(part, centres).square() + spreads, sizes[own]
        within = to_each.gather(1, own[:, None])[:, 0] * size / (size - 1).clamp_min(1)
        to_next = to_each.scatter(1, own[:, None], torch.inf).amin(1)
        return (to_next - within) / to_next.maximum(within).clamp_min(1e-12) * (size > 1)

    return float(in_chunks(widths, rows, labels).mean())


def _typical_gap(rows: Tensor, labels: Tensor, metric: Metric) -> float:
    """The distance from a usual cluster's rows to those of the nearest other cluster."""
    centres, spreads = _centres_and_spreads(rows - rows.mean(0), labels)
    between = distances(centres, centres).square() + spreads + spreads[:, None]
    squares = between.fill_diagonal_(torch.inf).amin(1)
    if metric.is_angular:
        return float(squares.mean()) / 2
    # Euclidean distances have no upper limit, so in a mean, far clusters would hide near ones.
    return math.sqrt(squares.quantile(0.25, interpolation="lower"))


def _centres_and_spreads(rows: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    count = int(labels.max()) + 1
    centres = class_means(rows, labels, count)
    return centres, class_means((rows - centres[labels]).square().sum(1), labels, count)


def _class_width(known: Examples, seed: int, metric: Metric) -> tuple[Space, float]:
    """The space, and the height of average linkage at which known classes are best recovered."""
    classes, rng = known.labels.unique().numpy(), np.random.default_rng(seed)
    learned = metric.is_angular and len(classes) >= CLUSTERING.min_whitened_classes
    if learned:
        space = Space.fit(metric, known.embeddings, known.labels, HALF_SHRINKAGE)
    else:
        space = Space.unwhitened(metric, known.embeddings)
    heights = []
    for _ in range(CLUSTERING.rounds):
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
        return [CLUSTERING.single_class_margin * float(tree.heights[-1])]
    counts = np.unique(np.geomspace(n_classes, max(n_classes, rows // 2), 25).round().astype(int))
    cuts = (tree.clusters_after(rows - count) for count in counts)
    scores = [normalized_mutual_info_score(trial.labels, clusters) for clusters in cuts]
    min_size = max(1, min(CLUSTERING.min_size, rows // n_classes // 2))
    finest = float(tree.heights[max(0, rows - counts[np.argmax(scores)] - 1)])
    return [finest, tree.height_after(tree.merges_for(n_classes, min_size))]
