"""The default way to cluster, `linkage`."""

from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from openset.data.sample import Array
from openset.data.splits import members_of
from openset.model.recorded import RecordedModel
from openset.openworld.granularity import learn_granularity
from openset.openworld.merge_tree import STRAY, MergeTree, by_size
from openset.openworld.neighbour_graph import NeighbourGraph, smoothed
from openset.openworld.separation import separation, squared_gaps
from openset.vectors.geometry import class_means, distances, in_chunks
from openset.vectors.linkage import link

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

    def _grow(self, model: RecordedModel, embeddings: Tensor) -> None:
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
                gap = self._metric.typical_distance(squared_gaps(plain, clusters))
                are_kinds = gap >= _LEAST_GAP * self._height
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
