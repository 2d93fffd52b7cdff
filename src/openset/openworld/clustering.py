"""From embeddings to numbered clusters."""

from copy import deepcopy
from typing import Literal, cast

import numpy as np
import torch
from torch import Tensor

from openset.data.sample import Array
from openset.data.splits import members_of
from openset.errors import OpenSetError
from openset.extensions.pairwise.network import PairNetwork
from openset.model.classifier import OpenSetClassifier
from openset.openworld.granularity import Space, learn_granularity
from openset.stages.geometry import class_means, in_chunks
from openset.stages.linkage import Distance, link

Method = Literal["linkage", "pcn"]
STRAY = -1
MAX_LINKED = 20_000
_MEMBERS_COMPARED = 30
_NEIGHBOURS = 10
_USUAL_MIN_SIZE = 5


def check_method(model: OpenSetClassifier, method: str) -> None:
    if method not in ("linkage", "pcn"):
        raise OpenSetError(f"the method is linkage or pcn, not {method!r}")
    if method == "pcn" and "pairs" not in model.companions:
        raise OpenSetError(
            "this model has no pairwise network; train one with pcn.validation set, "
            "as configs/mnist-pcn.yaml does, or use --method linkage"
        )


@torch.no_grad()
def find_clusters(
    model: OpenSetClassifier,
    embeddings: Tensor,
    method: Method = "linkage",
    *,
    count: int | None = None,
    min_size: int | None = None,
    seed: int = 0,
) -> Array:
    """A cluster per row, numbered from the largest, or `STRAY`. `count` fixes their number."""
    if not len(embeddings):
        return np.empty(0, dtype=int)
    distance: Distance
    space = None
    if method == "pcn":
        pairs = cast(PairNetwork, deepcopy(model.companions["pairs"])).cpu()
        rows, distance, height = embeddings, pairs.distance, float(pairs.height)
    else:
        space, height = learn_granularity(model.real_examples, seed, model.modality.length_matters)
        rows, distance = in_chunks(space.project, embeddings), space.distance

    rng = np.random.default_rng(seed)
    linked = np.sort(rng.permutation(len(rows))[:MAX_LINKED])
    tree = link(rows[linked], distance, "average" if space else "complete")
    merges = tree.merges_below(height)
    min_size = min_size or _default_min_size(tree.clusters_after(merges), count)
    if count:
        merges = tree.merges_for(count, min_size)
        height = tree.height_after(merges) if len(linked) > 1 else height

    clusters = np.full(len(rows), STRAY)
    clusters[linked] = _by_size(tree.clusters_after(merges), min_size)
    if space and clusters.max() > 0:
        clustered = np.flatnonzero(clusters != STRAY)
        clusters[clustered] = _reclustered(rows[clustered], clusters[clustered], space, min_size)
    # Strays, and rows beyond the sample, join a cluster that they are near enough to.
    if (loose := np.flatnonzero(clusters == STRAY)).size and clusters.max() != STRAY:
        references, labels = _representatives(rows, clusters, space, rng)

        def nearest_cluster(chunk: Tensor) -> Tensor:
            to_each = class_means(distance(references, chunk), labels, int(labels.max()) + 1)
            away, cluster = to_each.min(0)
            return cluster.masked_fill(away > height, STRAY)

        clusters[loose] = in_chunks(nearest_cluster, rows[loose]).numpy()
    return _by_size(clusters, 1)


def _reclustered(rows: Tensor, clusters: Array, space: Space, min_size: int) -> Array:
    """As many clusters again, from each row's mean with its neighbours, which is less noisy."""
    neighbours = 1 + min(_NEIGHBOURS, int(np.median(np.bincount(clusters))) // 3)

    def smoothed(chunk: Tensor) -> Tensor:
        nearest = space.distance(chunk, rows).topk(neighbours, largest=False).indices
        return space.centre_of(rows[nearest])

    tree = link(in_chunks(smoothed, rows), space.distance, "average")
    return _by_size(tree.clusters_after(tree.merges_for(clusters.max() + 1, min_size)), min_size)


def _default_min_size(clusters: Array, count: int | None) -> int:
    """5; less in a small pile; more where large clusters shed splinters of that size."""
    rows = len(clusters)
    usual = min(_USUAL_MIN_SIZE, max(2, rows // 20))
    if count:
        return max(1, min(usual, rows // count))
    typical_size = int(np.median(np.bincount(clusters)[clusters]))
    return max(usual, min(typical_size // 5, rows // 150))


def _by_size(clusters: Array, min_size: int) -> Array:
    numbered = np.full(len(clusters), STRAY)
    members = [rows for rows in members_of(clusters) if clusters[rows[0]] != STRAY]
    large = [rows for rows in members if len(rows) >= min_size]
    for number, rows in enumerate(sorted(large, key=lambda rows: (-len(rows), rows[0]))):
        numbered[rows] = number
    return numbered


def _representatives(
    rows: Tensor, clusters: Array, space: Space | None, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Rows that stand for the clusters, and their numbers: centres or, for a network, members."""
    members = [m for m in members_of(clusters) if clusters[m[0]] != STRAY]
    if space:
        return torch.stack([space.centre_of(rows[m]) for m in members]), torch.arange(len(members))
    chosen = np.concatenate([rng.permutation(m)[:_MEMBERS_COMPARED] for m in members])
    return rows[chosen], torch.from_numpy(clusters[chosen])
