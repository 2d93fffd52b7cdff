"""The base of the classic classifiers: k nearest neighbours, a tree, a support vector machine.

Their own confidence says nothing far from the data, so all share one score: the Euclidean
distance to the nearest training row of the class that they name. That needs no second class to
compare with. Image embeddings are scaled to unit length first.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from openset.data.sample import Array
from openset.data.splits import NEVER_HELD_OUT, assign_folds, balanced_sample
from openset.stages.heads.base import ChosenSetting, Head, HeadOutput
from openset.stages.stage import Task
from openset.vectors.geometry import balancing_weights
from openset.vectors.neighbours import kneighbors

_FOLDS = 5
_MAX_CHOICE_ROWS = 1500


class ClassicHead(Head):
    """One setting trades fit against smoothness. Unless given, `choose` cross-validates it."""

    needs_two_classes = True
    setting_name: ClassVar[str]  # its key in the options
    candidates: ClassVar[Sequence[float]]  # from the smoothest to the closest fit
    fallback: ClassVar[float]  # where there is too little data to choose
    max_rows: ClassVar[int] = 20_000

    centre: Tensor
    references: Tensor
    labels: Tensor
    negatives: Tensor
    setting: Tensor
    curve: Tensor

    def __init__(self, task: Task, options: Any) -> None:
        super().__init__(task, options)
        self.declare("centre", "references", "labels", *["negatives"] * task.catch_all)
        self._given = getattr(options, self.setting_name)
        self.register_buffer("setting", torch.tensor(float(self._given or self.fallback)))
        self.register_buffer("curve", torch.zeros(1, 3))

    @abstractmethod
    def fit_classifier(self, rows: Array, labels: Array) -> None:
        """Fit with scikit-learn at `setting`, and keep the result as buffers."""

    @abstractmethod
    def classify(self, rows: Tensor) -> Tensor:
        """Probabilities, whose largest is the class that scikit-learn would name."""

    @abstractmethod
    def try_settings(
        self, rows: Array, labels: Array, queries: Array, settings: Sequence[float]
    ) -> list[Array]:
        """The queries' classes under each setting."""

    def choose(self, embeddings: Tensor, labels: Tensor, groups: Tensor) -> None:
        rng = np.random.default_rng(self.task.seed)
        kept = balanced_sample(labels.numpy(), _MAX_CHOICE_ROWS, rng)
        rows, labels = self._centred(self.task.prepare(embeddings[kept])).numpy(), labels[kept]
        eligible = np.ones(len(kept), bool)
        folds = assign_folds(labels.numpy(), groups[kept].numpy(), eligible, _FOLDS, rng)
        tested = folds != NEVER_HELD_OUT
        if self.task.n_classes == 1 or not tested.any():
            return

        descending = self.candidates[0] > self.candidates[1]
        settings = sorted({*self.candidates, self._given or self.fallback}, reverse=descending)
        training, held_out = [], torch.zeros(len(settings), len(rows))
        for fold in np.unique(folds[tested]):
            fits = folds != fold
            named = self.try_settings(rows[fits], labels[fits].numpy(), rows, settings)
            correct = torch.from_numpy(np.stack(named)) == labels
            training.append(correct[:, fits].float() @ balancing_weights(labels[fits]))
            # A class with no held-out rows is judged on its training rows instead.
            scored = ~fits | ~tested
            held_out[:, scored] = correct[:, scored].float()
        # In float32, each machine's order of adding would part settings that are equally good.
        validation = (held_out.double() @ balancing_weights(labels).double()).float()
        columns = [torch.tensor(settings), torch.stack(training).mean(0), validation]
        self.curve = torch.stack(columns, dim=1)
        if self._given is None:
            # Of equally good settings, the smoothest.
            first_best = (validation >= validation.max() - 1e-6).int().argmax()
            self.setting = self.curve[first_best, 0].clone()

    def chosen_setting(self) -> ChosenSetting:
        return ChosenSetting(self.setting_name, float(self.setting), self.curve.cpu())

    def fit(self, embeddings: Tensor, labels: Tensor) -> None:
        kept = balanced_sample(labels.numpy(), self.max_rows, np.random.default_rng(self.task.seed))
        rows, known = self.task.prepare(embeddings[kept]), labels[kept] < self.task.n_classes
        self.centre = rows.mean(0) - self._centred(rows).mean(0)
        self.references, self.labels = rows[known] - self.centre, labels[kept][known]
        if self.task.catch_all:
            self.negatives = rows[~known] - self.centre
        self.fit_classifier(self.references.numpy(), self.labels.numpy())

    def forward(self, embeddings: Tensor) -> HeadOutput:
        rows = self.task.prepare(embeddings) - self.centre
        probabilities = self.classify(rows)
        others = self.labels != probabilities.argmax(1, keepdim=True)
        score = kneighbors(rows, self.references, 1, excluded=others).distances[:, 0]
        lead = None
        if self.task.catch_all:
            lead = score - kneighbors(rows, self.negatives, 1).distances[:, 0]
        return HeadOutput(probabilities, score, lead)

    def _centred(self, rows: Tensor) -> Tensor:
        """Distances are more precise about the mean."""
        return rows - rows.mean(0)
