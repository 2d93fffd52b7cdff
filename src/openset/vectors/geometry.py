"""Vector arithmetic shared by heads and filters, in forms that export to ONNX."""

from collections.abc import Callable
from functools import partial, reduce

import torch
from torch import Tensor
from torch.nn import functional

from openset.runtime.threads import side_by_side

# Rows scored at once; it bounds every rows x references matrix.
CHUNK = 2048
_PART_VALUES = 2**21

Distance = Callable[[Tensor, Tensor], Tensor]  # all pairs of two sets of rows


def unit(vectors: Tensor) -> Tensor:
    return functional.normalize(vectors, dim=-1)


def distances(rows: Tensor, references: Tensor) -> Tensor:
    """Euclidean, all pairs. Centre both first, or the subtraction loses precision."""
    squared = rows.square().sum(1, keepdim=True) - 2 * rows @ references.T
    return (squared + references.square().sum(1)).clamp_min(0).sqrt()


def reduced_distances(rows: Tensor, references: Tensor, halves: Tensor | None = None) -> Tensor:
    """Orders each row's references as `distances` does, given their `half_squares` or not."""
    return torch.addmm(half_squares(references) if halves is None else halves, -rows, references.T)


def half_squares(rows: Tensor) -> Tensor:
    """Half of each squared length, without a copy of the rows."""
    lengths: Tensor = rows.norm(dim=1)
    return 0.5 * lengths.square()


def class_means(values: Tensor, labels: Tensor, n_classes: int) -> Tensor:
    sums = values.new_zeros(n_classes, *values.shape[1:]).index_add_(0, labels, values)
    counts = labels.bincount(minlength=n_classes).clamp_min(1)
    return sums / counts.view(-1, *[1] * (values.ndim - 1))


def shrunk_class_means(values: Tensor, labels: Tensor, n_classes: int, prior: float) -> Tensor:
    """Class means of one number per row, as if each class had `prior` more average rows."""
    counts = labels.bincount(minlength=n_classes)
    sums = class_means(values, labels, n_classes) * counts
    return (sums + prior * values.mean()) / (counts + prior)


def balancing_weights(labels: Tensor) -> Tensor:
    """Weights that sum to 1 and give each class the same total."""
    weights = 1 / labels.bincount()[labels]
    return weights / weights.sum()


def sum_by_parts(function: Callable[[slice], Tensor], count: int, width: int) -> Tensor:
    """The sum of a function over parts of `count` rows, in bounded memory and on all cores."""
    step = max(CHUNK, _PART_VALUES // width)
    parts = [slice(start, start + step) for start in range(0, count, step)]
    total: Tensor = side_by_side(function, parts, step * width, collect=partial(reduce, torch.add))
    return total


def in_chunks(function: Callable[..., Tensor], *columns: Tensor) -> Tensor:
    """Apply a row-wise function in bounded memory."""
    chunks = zip(*(column.split(CHUNK) for column in columns), strict=True)
    return torch.cat([function(*chunk) for chunk in chunks])
