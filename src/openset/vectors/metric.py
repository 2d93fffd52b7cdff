"""How two embeddings are compared: by their angle for images, and by their distance for tables."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor

from openset.vectors.geometry import distances, unit


class Metric(ABC):
    """`distance` and `dissimilarity` take two sets of `normalised` rows, and measure all pairs."""

    is_angular: ClassVar[bool]  # if so, an embedding's length is ignored

    @abstractmethod
    def normalised(self, rows: Tensor) -> Tensor: ...

    @abstractmethod
    def dissimilarity(self, rows: Tensor, references: Tensor) -> Tensor:
        """The distance, up to a constant that would cost precision to add."""

    def distance(self, rows: Tensor, references: Tensor) -> Tensor:
        return self.dissimilarity(rows, references)

    @abstractmethod
    def typical_distance(self, squares: Tensor) -> float:
        """One `distance` that stands for all these squared Euclidean distances."""


class Cosine(Metric):
    is_angular = True

    def normalised(self, rows: Tensor) -> Tensor:
        return unit(rows)

    def dissimilarity(self, rows: Tensor, references: Tensor) -> Tensor:
        return -rows @ references.T

    def distance(self, rows: Tensor, references: Tensor) -> Tensor:
        return 1 - rows @ references.T

    def typical_distance(self, squares: Tensor) -> float:
        return float(squares.mean()) / 2


class Euclidean(Metric):
    is_angular = False

    def normalised(self, rows: Tensor) -> Tensor:
        return rows

    def dissimilarity(self, rows: Tensor, references: Tensor) -> Tensor:
        return distances(rows, references)

    def typical_distance(self, squares: Tensor) -> float:
        """The lower quartile: these have no upper limit, so far clusters would hide near ones."""
        return math.sqrt(squares.quantile(0.25, interpolation="lower"))


COSINE, EUCLIDEAN = Cosine(), Euclidean()


def metric_for(length_matters: bool) -> Metric:
    """An image embedding's length says little about the input, and a table row's says much."""
    return EUCLIDEAN if length_matters else COSINE
