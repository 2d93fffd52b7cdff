"""How two embeddings are compared: by their angle for images, and by their distance for tables."""

from dataclasses import dataclass

from torch import Tensor

from openset.vectors.geometry import distances, unit


@dataclass(frozen=True)
class Metric:
    is_angular: bool  # if so, an embedding's length is ignored

    def normalised(self, rows: Tensor) -> Tensor:
        return unit(rows) if self.is_angular else rows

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
