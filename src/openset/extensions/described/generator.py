"""What a generator of synthetic embeddings provides."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

from openset.config.schema import Config
from openset.data.splits import Origin, Role
from openset.extensions.described.naming import SemanticDecoder
from openset.stages.examples import Examples
from openset.vectors.geometry import unit


class Generator(ABC):
    """`vectors` has a row for each label, real or described."""

    rehearsals: ClassVar[int]  # how many fits on left-out classes its cost allows
    is_aligned: ClassVar[bool] = False
    least_real_classes: ClassVar[int] = 4

    def __init__(self, config: Config, vectors: Tensor, device: torch.device) -> None:
        self.config, self.device = config, device
        # Centred and of unit length, in as few dimensions as hold them exactly.
        vectors = unit(vectors - vectors.mean(0))
        self.semantics: Tensor = vectors @ torch.linalg.svd(vectors, full_matrices=False).Vh.T
        self.decoder: SemanticDecoder | None = None

    @abstractmethod
    def fit(self, real: Examples, other_classes: Examples | None = None) -> None:
        """On `other_classes`, settings may be chosen for later fits."""

    @abstractmethod
    def draw(self, labels: Tensor) -> Tensor:
        """One embedding per label."""

    @torch.no_grad()
    def examples(self, classes: Tensor) -> Examples:
        labels = classes.repeat_interleave(self.config.describe.rows)
        # Negative, so that no group of real examples has the same number.
        groups = -1 - labels
        return Examples.of(self.draw(labels), labels, groups, Role.FIT, Origin.SYNTHETIC)
