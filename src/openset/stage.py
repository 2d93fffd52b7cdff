"""What heads and filters have in common."""

from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic import BaseModel
from torch import Tensor

from openset.config import Options
from openset.fitted import Fitted
from openset.geometry import unit


@dataclass(frozen=True)
class Task:
    """The problem that a head or filter is built for."""

    n_features: int
    n_classes: int
    catch_all: bool = False  # if so, negatives come with the label `n_classes`
    published: bool = False  # follow the paper's own procedure and constants
    seed: int = 0
    tabular: bool = False
    described: tuple[int, ...] = ()  # classes whose examples are all synthetic
    decoder_sizes: tuple[int, int] | None = None  # of TF-VAEGAN's semantic decoder

    @property
    def n_outputs(self) -> int:
        return self.n_classes + self.catch_all

    def prepare(self, embeddings: Tensor) -> Tensor:
        """An image embedding's length says little; a measurement's says much."""
        return embeddings if self.tabular else unit(embeddings)


class Stage(Fitted):
    options_schema: ClassVar[type[BaseModel]] = Options

    def __init__(self, task: Task, options: Any) -> None:
        super().__init__()
        self.task = task
        self.options = options
