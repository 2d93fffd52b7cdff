"""The default way to cluster, `linkage`."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from openset.data.sample import Array
from openset.model.classifier import OpenSetClassifier
from openset.openworld.counting import separation, squared_gap
from openset.openworld.granularity import learn_granularity
from openset.openworld.merge_tree import STRAY, MergeTree
from openset.openworld.neighbourhoods import Neighbourhoods, smoothed
from openset.stages.geometry import class_means, distances, in_chunks
from openset.stages.linkage import link

_MAX_COUNT = 1000  # that is found without being asked for
_COUNTS_TRIED = 50
_REFINEMENTS = 5
# Clusters that lie nearer than this share of a known class's width are styles of one kind.
_LEAST_GAP = 0.85
_STEPS = 1.3, 3  # how many times more or fewer clusters a finer or coarser cut has


class _Quality(NamedTuple):
    are_kinds: bool
    separation: float


class NeighbourTree(MergeTree):
    """Ward's linkage on smoothed rows. Those with too few others near them stay out of it."""

    def _grow(self, model: OpenSetClassifier, embeddings: Tensor, count: int | None) -> None:
        known, length_matters = model.real_examples, model.modality.length_matters
        self._space, self._height = learn_granularity(known, self._seed, length_matters)
        self._rows = in_chunks(self._space.project, embeddings)
        self._distance, rows = self._space.distance, self._rows[self._linked]
        near = Neighbourhoods.of(rows, self._space)
        kept = near.have_company(self._min_size - 1, self._height)
        if count and kept.sum() < count * self._min_size:  # the user knows better
            kept[:] = True
        self._linked, self._plain = self._linked[kept.numpy()], rows[kept]
        if kept.any():
            self._smooth = smoothed(rows, near.links(self._height), self._space)[kept]
            centred = self._smooth - self._smooth.mean(0)
            self._tree = link(centred, lambda a, b: distances(a, b).square(), "ward")

    @cached_property
    def _cuts(self) -> dict[int, _Quality]:
        """By the number of clusters."""
        size = len(self._linked)
        most = min(size // max(2, self._min_size), _MAX_COUNT)
        found = {}
        counts = np.geomspace(2, max(2, most), _COUNTS_TRIED).round().astype(int)
        for count in np.unique(counts[counts <= most]).tolist():
            clusters = self._tree.clusters_after(size - count)
            gap = self._space.from_squared(squared_gap(self._plain, clusters))
            are_kinds = gap >= _LEAST_GAP * self._height
            found[count] = _Quality(are_kinds, separation(self._plain, self._smooth, clusters))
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
        kinds = [count for count, quality in self._cuts.items() if quality.are_kinds]
        best = max(kinds, key=lambda count: self._cuts[count].separation, default=1)
        return len(self._linked) - best, self._min_size

    def _refined(self, clusters: Array) -> Array:
        """A merge cannot be undone, so rows then move to the nearest centre, as in k-means."""
        placed, count = clusters != STRAY, int(clusters.max()) + 1
        rows = self._space.normalised((self._plain + self._smooth)[placed] / 2)
        labels = torch.from_numpy(clusters[placed])
        for _ in range(_REFINEMENTS if count > 1 else 0):
            centres = self._space.normalised(class_means(rows, labels, count))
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
        return self._space.normalised(means), torch.arange(len(members))
