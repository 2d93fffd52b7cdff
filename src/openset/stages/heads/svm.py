"""Support vector machines, one for each pair of classes, which vote (Cortes and Vapnik 1995).

The kernel is linear, or exp(-gamma |x - y|^2). A smaller c gives a wider margin. The confidence is
sigmoid(2 m), for the winner's smallest decision value m against another class.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from openset.config.options import SvmOptions
from openset.data.sample import Array
from openset.errors import OpenSetError
from openset.stages.heads.classic import ClassicHead
from openset.stages.stage import Task
from openset.vectors.geometry import distances

MAX_CLASSES = 200


class SvmHead(ClassicHead):
    options_schema = SvmOptions
    options: SvmOptions
    setting_name = "c"
    candidates = (0.01, 0.1, 1, 10, 100)
    fallback = 1
    max_rows = 4000
    gamma: Tensor
    support: Tensor  # classes x slots: indices of references, padded with zero weights
    weights: Tensor  # classes x slots x classes: against each other class
    intercepts: Tensor

    def __init__(self, task: Task, options: SvmOptions) -> None:
        if task.n_classes > MAX_CLASSES:
            raise OpenSetError(f"the svm head takes at most {MAX_CLASSES} classes")
        super().__init__(task, options)
        self.declare("gamma", "support", "weights", "intercepts")

    def fit_classifier(self, rows: Array, labels: Array) -> None:
        count, self.gamma = self.task.n_classes, self._gamma_for(rows)
        points = torch.from_numpy(rows).double()
        gram = self._kernel(points, points, self.gamma)
        machine = _solve(gram.numpy(), labels, float(self.setting))
        self.support = torch.zeros(count, int(machine.n_support_.max()), dtype=torch.long)
        self.weights = torch.zeros(*self.support.shape, count)
        self.intercepts = torch.zeros(count, count)

        # Signed so that positive favours a vector's own class. scikit-learn flips a lone pair.
        flip = -1 if count == 2 else 1
        for label, slots in enumerate(
            np.split(np.arange(len(machine.support_)), machine.n_support_.cumsum()[:-1])
        ):
            self.support[label, : len(slots)] = torch.from_numpy(machine.support_[slots])
            against = np.insert(np.abs(machine.dual_coef_[:, slots]), label, 0, axis=0)
            self.weights[label, : len(slots)] = torch.from_numpy(against.T)
        intercepts = flip * torch.from_numpy(machine.intercept_).float()
        self.intercepts[*torch.triu_indices(count, count, 1)] = intercepts
        self.intercepts = self.intercepts - self.intercepts.T

    def classify(self, rows: Tensor) -> Tensor:
        count = self.task.n_classes
        kernel = self._kernel(rows, self.references, self.gamma)[:, self.support]
        pulls = (kernel.transpose(0, 1) @ self.weights).transpose(0, 1)
        decisions = pulls - pulls.transpose(1, 2) + self.intercepts  # rows x class x other class
        classes = torch.arange(count, device=rows.device)
        wins = classes == (decisions > 0).sum(2).argmax(1, keepdim=True)
        margins = decisions.masked_fill(classes[:, None] == classes, torch.inf).amin(2)
        lead = margins.masked_fill(~wins, 0).sum(1, keepdim=True)
        confidence = (2 * lead).sigmoid().clamp_min(1.01 / count)
        return torch.where(wins, confidence, (1 - confidence) / (count - 1))

    def try_settings(
        self, rows: Array, labels: Array, queries: Array, settings: Sequence[float]
    ) -> list[Array]:
        references, gamma = torch.from_numpy(rows).double(), self._gamma_for(rows)
        both = (torch.from_numpy(points).double() for points in (rows, queries))
        gram, across = (self._kernel(points, references, gamma).numpy() for points in both)
        return [_solve(gram, labels, c).predict(across) for c in settings]

    def _gamma_for(self, rows: Array) -> Tensor:
        return torch.tensor(self.options.gamma or 1 / max(float(rows.var(0).sum()), 1e-12))

    def _kernel(self, rows: Tensor, references: Tensor, gamma: Tensor) -> Tensor:
        if self.options.kernel == "linear":
            return rows @ references.T
        return (-gamma * distances(rows, references).square()).exp()


def _solve(gram: Array, labels: Array, c: float) -> Any:
    from sklearn.svm import SVC

    return SVC(C=c, kernel="precomputed", class_weight="balanced").fit(gram, labels)
