"""Ridge regression from descriptions to class means, in closed form.

A synthetic embedding is its class's predicted mean plus a real row's deviation from its own.
"""

import torch
from torch import Tensor

from openset.extensions.described.generator import Generator
from openset.stages.examples import Examples
from openset.vectors.geometry import class_means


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
