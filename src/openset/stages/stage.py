"""What all fitted stages have in common, and what an extension provides to join a model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from pydantic import BaseModel
from torch import Tensor, nn

from openset.config.options import Options
from openset.config.schema import Config
from openset.errors import NotFittedError
from openset.vectors.space import Metric, metric_for


@dataclass(frozen=True)
class Task:
    """The problem that a head or filter is built for."""

    n_features: int
    n_classes: int
    catch_all: bool = False  # if so, negatives come with the label `n_classes`
    published: bool = False  # follow the paper's own procedure and constants
    seed: int = 0
    length_matters: bool = False  # the stored form of `metric`
    trained_layer: bool = False  # a head's linear layer trained with the backbone, so it stays
    described: tuple[int, ...] = ()  # classes whose examples are all synthetic
    zero_is_blank: bool = False  # an embedding of zeros stands for an input with no content
    # Examples of the median class that the backbone trained on from scratch. It is 1 where other
    # data shaped the backbone too, or a class came later.
    trained_per_class: int = 0
    scaled: tuple[int, ...] = ()  # features that are standardised before the filter and the head
    wrapped: tuple[int, ...] = ()  # the class of each output of a wrapped classifier, or -1

    @property
    def n_outputs(self) -> int:
        return self.n_classes + self.catch_all

    @property
    def metric(self) -> Metric:
        return metric_for(self.length_matters)

    def wrapped_among(
        self, classes: Sequence[str | None], new_classes: Sequence[str]
    ) -> tuple[int, ...]:
        """`wrapped`, for a model that has the new classes in place of ours."""
        number: dict[str | None, int] = {name: label for label, name in enumerate(new_classes)}
        labels = [*(number.get(name, -1) for name in classes), -1]
        return tuple(labels[label] for label in self.wrapped)

    def prepare(self, embeddings: Tensor) -> Tensor:
        return self.metric.normalised(embeddings)


class Fitted(nn.Module):
    """A module whose buffers take their shapes from the data, and from the file when loading."""

    def __init__(self) -> None:
        super().__init__()
        self._optional: list[str] = []
        self.register_forward_pre_hook(_require_fitted)

    def declare(self, *names: str, optional: bool = False) -> None:
        """Register empty buffers, for `fit` to assign. It may leave optional ones empty."""
        self._optional += names * optional
        for name in names:
            self.register_buffer(name, torch.empty(0))

    @property
    def is_fitted(self) -> bool:
        return _has_all_buffers(self)

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        for name, buffer in list(self.named_buffers(recurse=False)):
            if prefix + name in state_dict:
                resized = torch.empty_like(state_dict[prefix + name], device=buffer.device)
                setattr(self, name, resized)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def _has_all_buffers(module: nn.Module) -> bool:
    """This runs for every batch, where torch's own iterators would cost several times as much."""
    optional = vars(module).get("_optional", ())
    for name, buffer in module._buffers.items():
        if buffer is not None and not buffer.numel() and name not in optional:
            return False
    return all(part is None or _has_all_buffers(part) for part in module._modules.values())


def _require_fitted(module: Fitted, inputs: Any) -> None:
    if not module.is_fitted:
        raise NotFittedError(f"{type(module).__name__} is used before it was fitted")


class Stage(Fitted):
    options_schema: ClassVar[type[BaseModel]] = Options

    def __init__(self, task: Task, options: Any) -> None:
        super().__init__()
        self.task = task
        self.options = options


class PostProcessor(Fitted, ABC):
    """Changes which class is named, after the head. It is fitted with the head, fold by fold."""

    @staticmethod
    @abstractmethod
    def is_needed(task: Task) -> bool: ...

    @abstractmethod
    def fit(self, embeddings: Tensor, labels: Tensor) -> None: ...

    @abstractmethod
    def forward(self, embeddings: Tensor, probabilities: Tensor) -> Tensor: ...

    def rescore(self, embeddings: Tensor, nearest: Tensor, score: Tensor) -> Tensor:
        """The score, on the pipeline's common scale, once `nearest` are the classes named."""
        return score

    def take_over(self, earlier: Self) -> None:
        """Keep what `fit` cannot make again."""


class AuxiliaryNetwork(Fitted, ABC):
    """A network that trains with the backbone and is saved with it, but gives no verdict."""

    @staticmethod
    @abstractmethod
    def is_needed(config: Config) -> bool: ...

    @abstractmethod
    def require_trained(self) -> None:
        """Called where the backbone is frozen, so that this cannot train either."""
