"""What an extension provides to change how the backbone trains."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from torch import Tensor, nn

from openset.model.classifier import OpenSetClassifier


class AuxiliaryTask(nn.Module, ABC):
    """It exists only while training, and its parameters train with the head's."""

    # If set, the network learns this many classes of the task's own in place of the data's.
    n_classes: ClassVar[int | None] = None

    def __init__(self, model: OpenSetClassifier) -> None:
        super().__init__()

    @staticmethod
    @abstractmethod
    def is_needed(model: OpenSetClassifier) -> bool: ...

    def change_batch(self, images: Tensor, labels: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        return images, labels

    def loss(self, model: Any, embeddings: Tensor, images: Tensor, labels: Tensor) -> Tensor | int:
        """Added to each row's loss."""
        return 0

    def finish(self, model: Any) -> None:
        """Called after the last epoch."""
