"""What an extension provides to change how the backbone trains."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from torch import Tensor, nn

from openset.model.classifier import OpenSetClassifier


class AuxiliaryTask(nn.Module, ABC):
    """It exists only while training, and its parameters train with the head's."""

    is_static: ClassVar[bool] = False  # its work never depends on a value, so a graph can hold it

    def __init__(self, model: OpenSetClassifier) -> None:
        super().__init__()

    @staticmethod
    @abstractmethod
    def is_needed(model: OpenSetClassifier) -> bool: ...

    def change_batch(self, images: Tensor, labels: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        return images, labels

    def extend_logits(self, logits: Tensor, embeddings: Tensor) -> Tensor:
        """With those of any classes that `change_batch` adds."""
        return logits

    def loss(self, model: Any, embeddings: Tensor, images: Tensor, labels: Tensor) -> Tensor | int:
        """Added to each row's loss."""
        return 0

    def finish(self, model: Any) -> None:
        """Called after the last epoch."""
