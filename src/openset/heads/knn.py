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
    negatives: Tensor

    def __init__(self, task: Task, options: KnnOptions) -> None:
        super().__init__(task, options)
        self.declare("centre", "references", "labels", *["negatives"] * task.catch_all)

    def fit(self, embeddings: Tensor, labels: Tensor) -> None:
        rng = np.random.default_rng(self.task.seed)
        kept = balanced_sample(labels.numpy(), MAX_REFERENCES, rng)
        rows, known = unit(embeddings[kept]), labels[kept] < self.task.n_classes
        self.centre = rows.mean(0)
        self.references, self.labels = rows[known] - self.centre, labels[kept][known]
        if self.task.catch_all:
            self.negatives = rows[~known] - self.centre

    def forward(self, embeddings: Tensor) -> HeadOutput:
        rows = unit(embeddings) - self.centre
        distance, indices = nearest(
            rows, self.references, min(self.options.k, len(self.references))
        )
        classes = torch.arange(self.task.n_classes, device=embeddings.device)
        votes = (self.labels[indices][:, :, None] == classes).float().mean(1)
        lead = None
        if self.task.catch_all:
            lead = distance[:, 0] - nearest(rows, self.negatives, 1)[0][:, 0]
        return HeadOutput(votes, distance.mean(1), lead)
