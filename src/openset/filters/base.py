"""What every outlier pre-filter provides."""

from abc import ABC, abstractmethod

from torch import Tensor

from openset.stage import Stage


class Filter(Stage, ABC):
    """Scores how far an embedding is from the training data, without regard to class."""

    data_share = 1.0  # in a copy for one fold, its share of the rows that the whole is fitted on

    @abstractmethod
    def fit(self, embeddings: Tensor) -> None:
        """Fit on a class-balanced CPU sample of known rows, forgetting any earlier fit."""

    @abstractmethod
    def forward(self, embeddings: Tensor) -> Tensor:
        """One score per row, higher for more unknown, whatever else is in the batch."""
