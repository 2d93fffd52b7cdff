"""Vector arithmetic shared by heads and filters, in forms that export to ONNX."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

# Rows scored at once; it bounds every rows x references matrix.
CHUNK = 2048


def unit(vectors: Tensor) -> Tensor:
    return functional.normalize(vectors, dim=-1)


def distances(rows: Tensor, references: Tensor) -> Tensor:
    """Euclidean, all pairs. Centre both first, or the subtraction loses precision."""
    squared = rows.square().sum(1, keepdim=True) - 2 * rows @ references.T
    return (squared + references.square().sum(1)).clamp_min(0).sqrt()


def closeness(rows: Tensor, references: Tensor) -> Tensor:
    """Orders each row's references as `distances` does, nearest largest, in one pass."""
    return torch.addmm(-0.5 * references.square().sum(1), rows, references.T)


def nearest(rows: Tensor, references: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The distances to the k nearest references, in ascending order, and their indices."""
    indices = closeness(rows, references).topk(k).indices
    # Measured again directly: the matrix product is inexact, and varies by batch, near zero.
    return (rows[:, None] - references[indices]).norm(dim=2), indices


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


def in_chunks(function: Callable[..., Tensor], *columns: Tensor) -> Tensor:
    """Apply a row-wise function in bounded memory."""
    chunks = zip(*(column.split(CHUNK) for column in columns), strict=True)
    return torch.cat([function(*chunk) for chunk in chunks])


def whitening(residuals: Tensor, min_shrinkage: float = 0.01) -> Tensor:
    """W such that residuals @ W has about unit covariance, under Ledoit-Wolf shrinkage."""
    rows, features = residuals.shape
    covariance = (residuals.T @ residuals).double() / rows
    target = torch.eye(features).double() * (covariance.trace() / features).clamp_min(1e-12)
    fourth_moment = residuals.norm(dim=1).double().pow(4).mean()
    noise = (fourth_moment - covariance.square().sum()) / rows
    # The floor keeps the result invertible where the estimate is 0, as with two rows a class.
    gap = (covariance - target).square().sum().clamp_min(1e-30)
    shrinkage = (noise / gap).clamp(min_shrinkage, 1)
    factor = torch.linalg.cholesky(torch.lerp(covariance, target, shrinkage))
    inverse: Tensor = torch.linalg.inv(factor)
    return inverse.T.float().contiguous()
