"""What every head provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from pydantic import BaseModel
from torch import Tensor

from openset.config import Options
from openset.fitted import Fitted


@dataclass(frozen=True)
class Task:
    """The problem that a head or filter is built for."""

    n_features: int
    n_classes: int
    catch_all: bool = False  # if so, negatives come with the label `n_classes`
    published: bool = False  # follow the paper's own procedure and constants
    seed: int = 0

    @property
    def n_outputs(self) -> int:
        return self.n_classes + self.catch_all


class HeadOutput(NamedTuple):
    probabilities: Tensor  # rows x known classes
    score: Tensor  # one per row, higher for more unknown
    catch_all_lead: Tensor | None = None  # over the best known class; it wins where positive
    rejected: Tensor | None = None  # rows that the published rule rejects


class Head(Fitted, ABC):
    """Names a class and scores how unknown each embedding is, whatever else is in the batch."""

    options_schema: ClassVar[type[BaseModel]] = Options

    def __init__(self, task: Task, options: Any) -> None:
        super().__init__()
        self.task = task
        self.options = options

    @abstractmethod
    def fit(self, embeddings: Tensor, labels: Tensor) -> None:
        """Fit on CPU tensors, forgetting any earlier fit. Every class has at least one row."""

    @abstractmethod
    def forward(self, embeddings: Tensor) -> HeadOutput: ...

    def observe(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        """A few numbers per row of a known class, for `tune`."""
        return embeddings.new_empty(len(embeddings), 0)

    def tune(self, observations: Tensor, labels: Tensor) -> None:
        """Refit, from observations of held-out rows, what training rows make too optimistic.

        A class may have no row here.
        """
