"""What `learn` returns."""

from dataclasses import dataclass
from typing import Self

from openset.classifier import OpenSetClassifier
from openset.summary import ClassFigures, class_figures


@dataclass
class Learned:
    """The new model, and each class's held-out figures in the old one and in it."""

    model: OpenSetClassifier
    before: dict[str, ClassFigures]
    after: dict[str, ClassFigures]

    @classmethod
    def comparing(cls, old: OpenSetClassifier, new: OpenSetClassifier) -> Self:
        return cls(new, class_figures(old), class_figures(new))
