"""k nearest neighbours, between unit-length embeddings.

The neighbours vote for the class. score = the mean distance to the k nearest known rows. It needs
no second class to compare with, so it also stands in for the other heads on a single class.
"""

import numpy as np
import torch
from torch import Tensor

from openset.config import KnnOptions
from openset.data.splits import balanced_sample
from openset.geometry import nearest, unit
from openset.heads.base import Head, HeadOutput
from openset.stage import Task

MAX_REFERENCES = 20_000


class KnnHead(Head):
    options_schema = KnnOptions
    options: KnnOptions
    centre: Tensor
    references: Tensor
    labels: Tensor

    def __init__(self, task: Task, options: KnnOptions) -> None:
        super().__init__(task, options)
        self.declare("centre", "references", "labels")

    def fit(self, embeddings: Tensor, labels: Tensor) -> None:
        kept = balanced_sample(
            labels.numpy(), MAX_REFERENCES, np.random.default_rng(self.task.seed)
        )
        rows = unit(embeddings[kept])
        self.centre = rows.mean(0)
        self.references, self.labels = rows - self.centre, labels[kept]

    def forward(self, embeddings: Tensor) -> HeadOutput:
        k = min(self.options.k, len(self.references))
        distance, indices = nearest(unit(embeddings) - self.centre, self.references, k)
        classes = torch.arange(self.task.n_outputs, device=embeddings.device)
        votes = (self.labels[indices][:, :, None] == classes).float().mean(1)
        lead = votes[:, -1] - votes[:, :-1].amax(1) if self.task.catch_all else None
        return HeadOutput(votes[:, : self.task.n_classes], distance.mean(1), lead)
