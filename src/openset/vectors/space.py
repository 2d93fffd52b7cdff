"""How embeddings are compared: the metric, and the whitened space."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from openset.runtime.threads import one_thread
from openset.vectors.geometry import distances, sum_by_parts, unit

# The floor keeps a covariance invertible where its estimate is 0, as with two rows a class.
LEAST_SHRINKAGE = 0.01
# Whitening by half did best on classes that it was not fitted on.
HALF_SHRINKAGE = 0.5


@dataclass(frozen=True)
class Metric:
    is_angular: bool  # if so, an embedding's length is ignored

    def normalised(self, rows: Tensor) -> Tensor:
        return unit(rows) if self.is_angular else rows

    def class_means(self, embeddings: Tensor, labels: Tensor, n_classes: int) -> Tensor:
        """Of the `normalised` rows, which are never held all at once."""

        def sums(part: slice) -> Tensor:
            rows = self.normalised(embeddings[part])
            return rows.new_zeros(n_classes, rows.shape[1]).index_add_(0, labels[part], rows)

        counts = labels.bincount(minlength=n_classes).clamp_min(1)
        return sum_by_parts(sums, *embeddings.shape) / counts[:, None]

    def distance(self, rows: Tensor, references: Tensor) -> Tensor:
        """Between all pairs of two sets of `normalised` rows."""
        return 1 - rows @ references.T if self.is_angular else distances(rows, references)

    def dissimilarity(self, rows: Tensor, references: Tensor) -> Tensor:
        """The `distance`, up to a constant that would cost precision to add."""
        return -rows @ references.T if self.is_angular else distances(rows, references)


COSINE, EUCLIDEAN = Metric(is_angular=True), Metric(is_angular=False)


def metric_for(length_matters: bool) -> Metric:
    """An image embedding's length says little about the input, and a table row's says much."""
    return EUCLIDEAN if length_matters else COSINE


@dataclass(frozen=True)
class Space:
    """Whitened by the variation within classes, which plays down pose and light."""

    metric: Metric
    centre: Tensor
    whiten: Tensor

    @classmethod
    def fit(cls, metric: Metric, embeddings: Tensor, labels: Tensor, shrinkage: float) -> Self:
        classes, labels = labels.unique(return_inverse=True)
        means = metric.class_means(embeddings, labels, len(classes))
        return cls.of_classes(metric, embeddings, labels, means, shrinkage)

    @classmethod
    def of_classes(
        cls, metric: Metric, embeddings: Tensor, labels: Tensor, means: Tensor, shrinkage: float
    ) -> Self:
        """Given the metric's `class_means`. It never holds a copy of all the embeddings."""

        def residuals(part: slice) -> Tensor:
            return metric.normalised(embeddings[part]) - means[labels[part]]

        return cls(metric, means.mean(0), _whitening(residuals, embeddings.shape, shrinkage))

    @classmethod
    def around(cls, metric: Metric, means: Tensor, residuals: Tensor, shrinkage: float) -> Self:
        """From the class means of normalised rows, and each row's offset from its class's mean."""
        return cls(metric, means.mean(0), whitening(residuals, shrinkage))

    @classmethod
    def unwhitened(cls, metric: Metric, embeddings: Tensor) -> Self:
        """Centring would change angles, and only makes Euclidean distances more precise."""
        features = embeddings.shape[1]
        centre = torch.zeros(features) if metric.is_angular else embeddings.mean(0)
        return cls(metric, centre, torch.eye(features))

    def whitened(self, rows: Tensor) -> Tensor:
        """Of normalised rows, or of their means."""
        return (rows - self.centre) @ self.whiten

    def project(self, embeddings: Tensor) -> Tensor:
        """Whitened, and ready for the metric's `distance`."""
        return self.metric.normalised(self.whitened(self.metric.normalised(embeddings)))


def whitening(
    residuals: Tensor, min_shrinkage: float = LEAST_SHRINKAGE, max_shrinkage: float = 1
) -> Tensor:
    """W such that residuals @ W has about unit covariance, under Ledoit-Wolf shrinkage."""
    return _whitening(residuals.__getitem__, residuals.shape, min_shrinkage, max_shrinkage)


@one_thread()
def _whitening(
    residuals: Callable[[slice], Tensor],
    shape: torch.Size,
    min_shrinkage: float,
    max_shrinkage: float = 1,
) -> Tensor:
    def moments(part: slice) -> Tensor:
        """The sums of the products of two features, and last that of the lengths' fourth powers."""
        some = residuals(part)
        fourth = some.norm(dim=1).double().pow(4).sum()
        return torch.cat([(some.T @ some).double().flatten(), fourth[None]])

    rows, features = shape
    means, identity = sum_by_parts(moments, rows, features) / rows, torch.eye(features).double()
    covariance, fourth_moment = means[:-1].view(features, features), means[-1]
    target = identity * (covariance.trace() / features).clamp_min(1e-12)
    noise = (fourth_moment - covariance.square().sum()) / rows
    gap = (covariance - target).square().sum().clamp_min(1e-30)
    shrinkage = (noise / gap).clamp(min_shrinkage, max_shrinkage)
    factor = torch.linalg.cholesky(torch.lerp(covariance, target, shrinkage))
    inverse: Tensor = torch.linalg.solve_triangular(factor, identity, upper=False)
    return inverse.T.float().contiguous()
