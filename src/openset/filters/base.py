"""What every outlier pre-filter provides."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from pydantic import BaseModel
from torch import Tensor

from openset.config import Options
from openset.fitted import Fitted
from openset.heads.base import Task


class Filter(Fitted, ABC):
    """Scores how far an embedding is from the training data, without regard to class."""

    options_schema: ClassVar[type[BaseModel]] = Options

    def __init__(self, task: Task, options: Any) -> None:
        super().__init__()
        self.task = task
        self.options = options

    @abstractmethod
    def fit(self, embeddings: Tensor) -> None:
        """Fit on a class-balanced CPU sample of known rows, forgetting any earlier fit."""

    @abstractmethod
    def forward(self, embeddings: Tensor) -> Tensor:
        """One score per row, higher for more unknown, whatever else is in the batch."""
