"""Ridge regression from descriptions to class means, in closed form.

A synthetic embedding is its class's predicted mean plus a real row's deviation from its own.
"""

import torch
from torch import Tensor

from openset.config.schema import Config
from openset.extensions.described.generator import Generator
from openset.stages.examples import Examples
from openset.vectors.geometry import class_means

# Of the embeddings' length. It stands where the real classes are few, or have names such as "A1".
_LEAST_SCALE = 0.3


class RidgeGenerator(Generator):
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
        """At the mean of every label, given those of the real `classes`."""
        return means.mean(0).expand(len(self.semantics), -1)

    def draw(self, labels: Tensor) -> Tensor:
        # Every class gets the same deviations, so that only the means tell them apart.
        rows = self.config.describe.rows
        shared = self._deviations[torch.randint(len(self._deviations), (rows,))]
        drawn: Tensor = self._means[labels] + shared[torch.arange(len(labels)) % rows]
        return drawn


class AlignedGenerator(RidgeGenerator):
    """For texts that lie in the pictures' own space, where all lie to one side of all pictures.

    Without that offset, a text points to its class's mean, and the regression only corrects it.
    """

    is_aligned = True
    least_real_classes = 2

    def __init__(self, config: Config, vectors: Tensor, device: torch.device) -> None:
        super().__init__(config, vectors, device)
        self._texts = vectors

    def first_guess(self, classes: Tensor, means: Tensor) -> Tensor:
        centre, texts = means.mean(0), self._texts - self._texts[classes].mean(0)
        fitted = (texts[classes] * (means - centre)).sum() / (texts[classes].square().sum() + 1e-9)
        return centre + fitted.maximum(_LEAST_SCALE * means.norm(dim=1).mean()) * texts
