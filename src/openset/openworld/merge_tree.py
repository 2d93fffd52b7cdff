"""A tree of merges over some embeddings, and its cuts into numbered clusters."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from openset.data.sample import Array
from openset.data.splits import members_of
from openset.model.evaluable import EvaluableModel
from openset.runtime.threads import one_thread
from openset.vectors.geometry import Distance, class_means, in_chunks
from openset.vectors.linkage import Dendrogram

STRAY = -1
MAX_LINKED = 20_000


@dataclass(frozen=True)
class ClusteringSettings:
    """The method was developed on Grocery, CIFAR-100 and MNIST. Rules for the cut, minimum sizes,
    refinement and smoothing were compared on CIFAR-100, in an earlier form of the method. No
    record says which data chose a single value here, so each counts as a judgement.
    """

    min_size: int = 5
    min_neighbours: int = 3
    max_neighbours: int = 10
    rows_per_neighbour: int = 12  # few inputs form small clusters, which more neighbours would blur
    smoothing_steps: int = 3
    refinements: int = 5
    min_gap: float = 0.85  # nearer clusters, in widths of a known class, are styles of one kind
    clear_separation: float = 0.7
    steps: tuple[float, float] = 1.3, 3  # how many times more clusters a finer cut has
    # The width of a class
    rounds: int = 4
    min_whitened_classes: int = 4
    single_class_margin: float = 2  # one class shows its width, but not the gap to the next class


CLUSTERING = ClusteringSettings()


class MergeTree(ABC):
    """The tree is built once, and can then be cut into any number of clusters."""

    _rows: Tensor
    _distance: Distance
    _height: float  # the usual distance at which one class ends
    _tree: Dendrogram

    @torch.no_grad()
    @one_thread()
    def __init__(
        self,
        model: EvaluableModel,
        embeddings: Tensor,
        *,
        min_size: int | None = None,
        seed: int = 0,
        most_linked: int | None = None,
    ) -> None:
        self._size = size = len(embeddings)
        self._given_min_size, self._seed = min_size, seed
        self._min_size = min_size or min(CLUSTERING.min_size, max(2, size // 20))
        order = np.random.default_rng(seed).permutation(size)
        self._linked = np.sort(order[: most_linked or MAX_LINKED])
        if size:
            self._grow(model, embeddings)

    @abstractmethod
    def _grow(self, model: EvaluableModel, embeddings: Tensor) -> None:
        """Set the attributes above. The tree is over the rows in `_linked`."""

    @abstractmethod
    def _natural_cut(self) -> tuple[int, int]:
        """The number of merges where no count is asked for, and the least size of a cluster."""

    @abstractmethod
    def _representatives(self, members: list[Array]) -> tuple[Tensor, Tensor]:
        """Rows that stand for the clusters, and their numbers."""

    def _refined(self, clusters: Array, min_size: int, *, is_asked: bool) -> Array:
        """`is_asked` says that the user has chosen the number of clusters."""
        return clusters

    def counts_beside(self, count: int) -> tuple[int | None, int | None]:
        """A good smaller number of clusters, and a good larger one."""
        return count // 2 or None, 2 * count if 0 < 2 * count <= len(self._linked) else None

    @one_thread()
    @torch.no_grad()
    def cut(self, count: int | None = None) -> Array:
        """A cluster per row, numbered from the largest, or `STRAY`."""
        clusters = np.full(self._size, STRAY)
        if not len(self._linked):
            return clusters
        if count:
            min_size = self._given_min_size or max(1, min(self._min_size, self._size // count))
            merges = self._tree.merges_for(count, min_size)
        else:
            merges, min_size = self._natural_cut()
        found = by_size(self._tree.clusters_after(merges), min_size)
        clusters[self._linked] = self._refined(found, min_size, is_asked=bool(count))

        # Strays, and rows beyond the sample, join a cluster that they are near enough to.
        if (loose := np.flatnonzero(clusters == STRAY)).size and clusters.max() != STRAY:
            members = [rows for rows in members_of(clusters) if clusters[rows[0]] != STRAY]
            references, labels = self._representatives(members)

            def nearest_cluster(chunk: Tensor) -> Tensor:
                to_each = class_means(self._distance(references, chunk), labels, len(members))
                away, cluster = to_each.min(0)
                return cluster.masked_fill(away > self._reach(merges), STRAY)

            clusters[loose] = in_chunks(nearest_cluster, self._rows[loose]).numpy()
        return by_size(clusters, 1)

    def _reach(self, merges: int) -> float:
        """How far from a cluster a row may lie, and still join it."""
        return self._height


def by_size(clusters: Array, min_size: int) -> Array:
    """Numbers the clusters from the largest. The rows of a too small cluster become strays."""
    numbered = np.full(len(clusters), STRAY)
    members = [rows for rows in members_of(clusters) if clusters[rows[0]] != STRAY]
    large = [rows for rows in members if len(rows) >= min_size]
    for number, rows in enumerate(sorted(large, key=lambda rows: (-len(rows), rows[0]))):
        numbered[rows] = number
    return numbered
