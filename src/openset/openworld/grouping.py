"""From embeddings to numbered groups."""

from copy import deepcopy
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from openset.classifier import OpenSetClassifier
from openset.clustering import Distance, link
from openset.data.sample import Array
from openset.data.splits import members_of
from openset.errors import OpenSetError
from openset.geometry import class_means, in_chunks
from openset.openworld.granularity import Space, learn_granularity

Method = Literal["linkage", "pcn"]
STRAY = -1
MAX_LINKED = 20_000
_MEMBERS_COMPARED = 30
_NEIGHBOURS = 10
_USUAL_MIN_SIZE = 5


def check_method(model: OpenSetClassifier, method: str) -> None:
    if method not in ("linkage", "pcn"):
        raise OpenSetError(f"the method is linkage or pcn, not {method!r}")
    if method == "pcn" and model.pairs is None:
        raise OpenSetError(
            "this model has no pairwise network; train one with pcn.validation set, "
            "as configs/mnist-pcn.yaml does, or use --method linkage"
        )


@torch.no_grad()
def find_groups(
    model: OpenSetClassifier,
    embeddings: Tensor,
    method: Method = "linkage",
    *,
    count: int | None = None,
    min_size: int | None = None,
    seed: int = 0,
) -> Array:
    """A group per row, numbered from the largest, or `STRAY`. `count` fixes how many there are."""
    if not len(embeddings):
        return np.empty(0, dtype=int)
    distance: Distance
    space = None
    if method == "pcn" and model.pairs:
        pairs = deepcopy(model.pairs).cpu()
        rows, distance, height = embeddings, pairs.distance, float(pairs.height)
    else:
        space, height = learn_granularity(model.real_examples, seed, tabular=bool(model.columns))
        rows, distance = in_chunks(space.project, embeddings), space.distance

    rng = np.random.default_rng(seed)
    linked = np.sort(rng.permutation(len(rows))[:MAX_LINKED])
    tree = link(rows[linked], distance, "average" if space else "complete")
    merges = tree.merges_below(height)
    min_size = min_size or _default_min_size(tree.groups_after(merges), count)
    if count:
        merges = tree.merges_for(count, min_size)
        height = tree.height_after(merges) if len(linked) > 1 else height

    groups = np.full(len(rows), STRAY)
    groups[linked] = _by_size(tree.groups_after(merges), min_size)
    if space and groups.max() > 0:
        grouped = np.flatnonzero(groups != STRAY)
        groups[grouped] = _regrouped(rows[grouped], groups[grouped], space, min_size)
    # Strays, and rows beyond the sample, join a group that they are near enough to.
    if (loose := np.flatnonzero(groups == STRAY)).size and groups.max() != STRAY:
        references, labels = _representatives(rows, groups, space, rng)

        def nearest_group(chunk: Tensor) -> Tensor:
            away, group = class_means(
                distance(references, chunk), labels, int(labels.max()) + 1
            ).min(0)
            return group.masked_fill(away > height, STRAY)

        groups[loose] = in_chunks(nearest_group, rows[loose]).numpy()
    return _by_size(groups, 1)


def _regrouped(rows: Tensor, groups: Array, space: Space, min_size: int) -> Array:
    """As many groups again, from each row's mean with its neighbours, which is less noisy."""
    neighbours = 1 + min(_NEIGHBOURS, int(np.median(np.bincount(groups))) // 3)

    def smoothed(chunk: Tensor) -> Tensor:
        return space.centre_of(
            rows[space.distance(chunk, rows).topk(neighbours, largest=False).indices]
        )

    tree = link(in_chunks(smoothed, rows), space.distance, "average")
    return _by_size(tree.groups_after(tree.merges_for(groups.max() + 1, min_size)), min_size)


def _default_min_size(groups: Array, count: int | None) -> int:
    """5; less in a small pile; more where large groups shed splinters of that size."""
    rows = len(groups)
    usual = min(_USUAL_MIN_SIZE, max(2, rows // 20))
    if count:
        return max(1, min(usual, rows // count))
    typical_size = int(np.median(np.bincount(groups)[groups]))
    return max(usual, min(typical_size // 5, rows // 150))


def _by_size(groups: Array, min_size: int) -> Array:
    numbered = np.full(len(groups), STRAY)
    large = [
        rows for rows in members_of(groups) if len(rows) >= min_size and groups[rows[0]] != STRAY
    ]
    for number, rows in enumerate(sorted(large, key=lambda rows: (-len(rows), rows[0]))):
        numbered[rows] = number
    return numbered


def _representatives(
    rows: Tensor, groups: Array, space: Space | None, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Rows that stand for the groups, and their numbers: centres or, for a network, members."""
    members = [m for m in members_of(groups) if groups[m[0]] != STRAY]
    if space:
        return torch.stack([space.centre_of(rows[m]) for m in members]), torch.arange(len(members))
    chosen = np.concatenate([rng.permutation(m)[:_MEMBERS_COMPARED] for m in members])
    return rows[chosen], torch.from_numpy(groups[chosen])
