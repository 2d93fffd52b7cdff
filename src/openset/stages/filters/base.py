"""What every outlier pre-filter provides."""

from abc import ABC, abstractmethod

from torch import Tensor

from openset.config.methods import FILTERS
from openset.config.schema import Config
from openset.stages.stage import Stage, Task


class Filter(Stage, ABC):
    """Scores how far an embedding is from the training data, without regard to class."""

    data_share = 1.0  # in a copy for one fold, its share of the rows that the whole is fitted on

    @abstractmethod
    def fit(self, embeddings: Tensor) -> None:
        """Fit on a class-balanced CPU sample of known rows, forgetting any earlier fit."""

    @abstractmethod
    def forward(self, embeddings: Tensor) -> Tensor:
        """One score per row, higher for more unknown, whatever else is in the batch."""


def register_filter(name: str, outlier_filter: type[Filter]) -> None:
    """Make a subclass of `Filter` available by name. Do so before training or loading with it."""
    FILTERS.register(name, outlier_filter, Filter)


def build_filter(config: Config, task: Task) -> Filter | None:
    kind: type[Filter] | None = FILTERS.load(config.filter)
    return kind(task, config.options_for(config.filter, kind.options_schema)) if kind else None
