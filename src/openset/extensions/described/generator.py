"""The generators of synthetic embeddings: their base class, and ridge regression."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

from openset.config.schema import Config
from openset.data.splits import Origin, Role
from openset.extensions.described.naming import DESCRIBED, SemanticDecoder
from openset.stages.examples import Examples
from openset.vectors.geometry import class_means, unit


class Generator(ABC):
    """`vectors` has a row for each label, real or described."""

    rehearsals: ClassVar[int]  # the number of fits with real classes standing in for described ones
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
        """A generator may choose the settings of its later fits on `other_classes`."""

    @abstractmethod
    def draw(self, labels: Tensor) -> Tensor:
        """One embedding per label."""

    @torch.no_grad()
    def examples(self, classes: Tensor) -> Examples:
        labels = classes.repeat_interleave(self.config.describe.rows)
        # Negative, so that no group of real examples has the same number.
        groups = -1 - labels
        return Examples.of(self.draw(labels), labels, groups, Role.FIT, Origin.SYNTHETIC)


class RidgeGenerator(Generator):
    """Ridge regression from descriptions to class means, in closed form.

    A synthetic embedding is its class's predicted mean plus a real row's offset from its own mean.
    """

    rehearsals = 5

    def fit(self, real: Examples, other_classes: Examples | None = None) -> None:
        classes, labels = real.labels.unique(return_inverse=True)
        means = class_means(real.embeddings, labels, len(classes))
        # A Gaussian kernel, which did better than a linear one on left-out classes.
        similarity = (self.semantics @ self.semantics[classes].T - 1).exp()
        penalised = similarity[classes] + self.config.describe.penalty * torch.eye(len(classes))
        guess = self.first_guess(classes, means)
        self._means = guess + similarity @ torch.linalg.solve(penalised, means - guess[classes])
        self._deviations = real.embeddings - means[labels]

    def first_guess(self, classes: Tensor, means: Tensor) -> Tensor:
        """A guess at every label's mean, from the `means` of the real `classes`."""
        return means.mean(0).expand(len(self.semantics), -1)

    def draw(self, labels: Tensor) -> Tensor:
        # Every class gets the same deviations, so that only the means tell them apart.
        rows = self.config.describe.rows
        shared = self._deviations[torch.randint(len(self._deviations), (rows,))]
        drawn: Tensor = self._means[labels] + shared[torch.arange(len(labels)) % rows]
        return drawn


class AlignedGenerator(RidgeGenerator):
    """For texts that are embedded in the pictures' own space, at a common offset from the pictures.

    Without that offset, a text points to its class's mean, and the regression corrects the guess.
    """

    is_aligned = True
    least_real_classes = 2

    def __init__(self, config: Config, vectors: Tensor, device: torch.device) -> None:
        super().__init__(config, vectors, device)
        self._texts = vectors

    def first_guess(self, classes: Tensor, means: Tensor) -> Tensor:
        centre, texts = means.mean(0), self._texts - self._texts[classes].mean(0)
        fitted = (texts[classes] * (means - centre)).sum() / (texts[classes].square().sum() + 1e-9)
        return centre + fitted.maximum(DESCRIBED.min_text_scale * means.norm(dim=1).mean()) * texts
