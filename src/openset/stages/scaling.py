"""Standardises measurements. It is a stage, so that no held-out row has a say in its own scale."""

import numpy as np
import torch
from torch import Tensor

from openset.stages.stage import Fitted, Task

# This share of each end is drawn in first, so that a long tail does not squeeze the rest together.
_TAIL = 0.025


class Scaling(Fitted):
    centre: Tensor
    scale: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__()
        self._features = list(task.scaled)
        self.declare("centre", "scale")

    def fit(self, embeddings: Tensor) -> None:
        values = embeddings[:, self._features].numpy().astype(np.float64)
        low, high = (np.quantile(values, q, axis=0, method="nearest") for q in (_TAIL, 1 - _TAIL))
        # A column that is nearly always the same says all that it has to say in its tails.
        values = np.where(high > low, values.clip(low, high), values)
        self.centre, self.scale = torch.zeros(embeddings.shape[1]), torch.ones(embeddings.shape[1])
        self.centre[self._features] = torch.from_numpy(values.mean(0)).float()
        spread = np.where(np.ptp(values, axis=0) > 0, values.std(0), 1)
        self.scale[self._features] = torch.from_numpy(spread).float()

    def forward(self, embeddings: Tensor) -> Tensor:
        return (embeddings - self.centre) / self.scale

    def undo(self, feature: int, value: float) -> float:
        return value * float(self.scale[feature]) + float(self.centre[feature])
