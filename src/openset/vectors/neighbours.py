"""The nearest-neighbour search: by brute force, in bounded memory, and exportable to ONNX."""

from typing import NamedTuple

import torch
from torch import Tensor

from openset.vectors.geometry import CHUNK, Distance, reduced_distances

_MAX_VALUES = 2**24  # in the arrays of one chunk


class Neighbours(NamedTuple):
    """Rows x k, with the nearest first."""

    distances: Tensor
    indices: Tensor


def kneighbors(
    rows: Tensor,
    references: Tensor,
    k: int,
    distance: Distance | None = None,
    *,
    excluded: Tensor | None = None,
) -> Neighbours:
    """Each row's k nearest references, or all of them where there are fewer.

    Without a `distance`, the distances are Euclidean, and exact even near zero. `excluded` masks
    the pairs of a row and a reference that rank last.
    """
    k = min(k, len(references))

    def search(part: Tensor, mask: Tensor | None) -> Neighbours:
        pairs = (distance or reduced_distances)(part, references)
        if mask is not None:
            pairs.masked_fill_(mask, torch.inf)
        found, indices = pairs.min(1, keepdim=True) if k == 1 else pairs.topk(k, largest=False)
        del pairs
        if distance is None:
            # Measured again: the matrix product is inexact, and varies by batch, near zero.
            found = (part[:, None] - references[indices]).norm(dim=2)
        return Neighbours(found, indices)

    per_row = max(len(references), 0 if distance else 2 * k * references.shape[1], 1)
    step = max(1, min(CHUNK, _MAX_VALUES // per_row))
    if torch.compiler.is_compiling() or len(rows) <= step:  # an export's batch has no fixed size
        return search(rows, excluded)
    chunks = (slice(start, start + step) for start in range(0, len(rows), step))
    parts = [search(rows[at], None if excluded is None else excluded[at]) for at in chunks]
    return Neighbours(*map(torch.cat, zip(*parts, strict=True)))
