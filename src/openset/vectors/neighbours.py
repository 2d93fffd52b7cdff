"""The nearest-neighbour search: by brute force, in bounded memory, and exportable to ONNX."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from openset.runtime.threads import side_by_side
from openset.vectors.geometry import CHUNK, Distance, half_squares, reduced_distances

_MAX_VALUES = 2**24  # in the arrays of one chunk
# A CPU is faster on a chunk that its cache holds, if the matrix product has enough rows.
_CACHED_VALUES, _ENOUGH_ROWS = 2**21, 128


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
    measure = distance or partial(reduced_distances, halves=half_squares(references))

    def search(part: Tensor, mask: Tensor | None) -> Neighbours:
        pairs = measure(part, references)
        if mask is not None:
            pairs.masked_fill_(mask, torch.inf)
        found, indices = pairs.min(1, keepdim=True) if k == 1 else pairs.topk(k, largest=False)
        del pairs
        if distance is None:
            # Measured again: the matrix product is inexact, and varies by batch, near zero.
            found = functional.embedding(indices, references).sub_(part[:, None]).norm(dim=2)
        return Neighbours(found, indices)

    per_row = max(len(references), 0 if distance else 2 * k * references.shape[1], 1)
    step = max(1, min(CHUNK, _MAX_VALUES // per_row))
    if rows.is_cpu:
        step = min(step, max(_ENOUGH_ROWS, _CACHED_VALUES // per_row))
    # An export's batch has no fixed size, and a trace does not see into other threads.
    is_traced = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    if torch.compiler.is_compiling() or is_traced or len(rows) <= step:
        return search(rows, excluded)

    def search_from(start: int) -> Neighbours:
        at = slice(start, start + step)
        return search(rows[at], None if excluded is None else excluded[at])

    starts = range(0, len(rows), step)
    if rows.is_cpu:
        parts = side_by_side(search_from, starts, step * per_row)
    else:
        parts = list(map(search_from, starts))
    return Neighbours(*map(torch.cat, zip(*parts, strict=True)))
