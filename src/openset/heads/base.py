"""What every head provides."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor

from openset.stage import Stage


class HeadOutput(NamedTuple):
    probabilities: Tensor  # rows x known classes
    score: Tensor  # one per row, higher for more unknown
    catch_all_lead: Tensor | None = None  # over the best known class; it wins where positive
    rejected: Tensor | None = None  # rows that the published rule rejects


class Head(Stage, ABC):
    """Names a class and scores how unknown each embedding is, whatever else is in the batch."""

    @abstractmethod
    def fit(self, embeddings: Tensor, labels: Tensor) -> None:
        """Fit on CPU tensors, forgetting any earlier fit. Every class has at least one row."""

    @abstractmethod
    def forward(self, embeddings: Tensor) -> HeadOutput: ...

    def choose(self, embeddings: Tensor, labels: Tensor, groups: Tensor) -> None:
        """Called once, with the known rows, before any `fit`: pick settings by cross-validation."""

    def observe(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        """A few numbers per row of a known class, for `tune`."""
        return embeddings.new_empty(len(embeddings), 0)

    def tune(self, observations: Tensor, labels: Tensor) -> None:
        """Refit, from observations of held-out rows, what training rows make too optimistic.

        A class may have no row here.
        """
