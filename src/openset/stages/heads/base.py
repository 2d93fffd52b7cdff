"""What every head provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, Self

from torch import Tensor

from openset.config.methods import HEADS, SINGLE_CLASS_HEAD
from openset.config.schema import Config
from openset.stages.stage import Stage, Task


class HeadOutput(NamedTuple):
    probabilities: Tensor  # rows x known classes
    score: Tensor  # one per row, higher for more unknown
    catch_all_lead: Tensor | None = None  # over the best known class; it wins where positive
    rejected: Tensor | None = None  # rows that the published rule rejects


class ChosenSetting(NamedTuple):
    name: str
    value: float
    curve: Tensor  # rows of a candidate, its training accuracy and its validation accuracy


class Head(Stage, ABC):
    """Names a class and scores how unknown each embedding is, whatever else is in the batch."""

    has_published_rule: ClassVar[bool] = False  # if so, `forward` fills in `rejected`
    is_always_confident: ClassVar[bool] = False  # a vote, often exactly 1: no numeric threshold
    needs_two_classes: ClassVar[bool] = False
    # If so, any setting can name a thin or added class, and `choose` does not get those classes.
    protects_small_classes: ClassVar[bool] = False
    trains_by_gradient: ClassVar[bool] = False  # see `LinearHead`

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

    def take_scale(self, whole: Self) -> None:
        """Put the scores on the scale of a head with the same fit, which was tuned on more rows.

        A scale that was tuned without an outlier would exaggerate it, and so loosen the threshold.
        """

    def chosen_setting(self) -> ChosenSetting | None:
        """What `choose` picked, for `info` and the reports."""
        return None

    def rules(self, classes: Sequence[str], word_limit: Callable[[int, float], str]) -> list[str]:
        """The head as lines that a person can follow, if it is that simple."""
        return []


def register_head(name: str, head: type[Head]) -> None:
    """Make a subclass of `Head` available by name. Do so before training or loading with it."""
    HEADS.register(name, head, Head)


def build_head(config: Config, task: Task) -> Head:
    is_idle = task.n_classes == 1 and HEADS.load(config.head).needs_two_classes
    name = SINGLE_CLASS_HEAD if is_idle else config.head
    head: type[Head] = HEADS.load(name)
    return head(task, config.options_for(name, head.options_schema))
