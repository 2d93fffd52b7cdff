"""DOC: one sigmoid per class, each with its own threshold (Shu, Xu and Liu 2017).

sigma_c = sqrt(mean((1 - p_c)^2)) over the examples of class c. The published rule rejects when
every p_c is under max(0.5, 1 - 3 sigma_c). score = log min_c (1 - p_c) / (p_c sigma_c), so
calibration chooses the multiplier in place of the 3. Dividing by p_c changes little near 1, and
keeps the score rising where every sigmoid is near 0.
"""

import torch
from torch import Tensor
from torch.nn import functional

from openset.config.options import DocOptions
from openset.stages.heads.base import HeadOutput
from openset.stages.heads.linear import LinearHead
from openset.stages.stage import Task
from openset.vectors.geometry import class_means, shrunk_class_means

# One miss sets a small class's sigma, so each class borrows this many average rows.
_PRIOR_ROWS = 30


class DocHead(LinearHead):
    has_published_rule = True
    options_schema = DocOptions
    options: DocOptions
    sigma: Tensor

    def __init__(self, task: Task, options: DocOptions) -> None:
        super().__init__(task, options)
        self.declare("sigma")

    @staticmethod
    def loss(logits: Tensor, labels: Tensor) -> Tensor:
        """Binary cross-entropy, summed over classes."""
        return functional.softplus(logits).sum(1) - logits.gather(1, labels[:, None])[:, 0]

    def observe(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        return torch.sigmoid(-self.known_logits(embeddings).gather(1, labels[:, None]))

    def tune(self, observations: Tensor, labels: Tensor) -> None:
        squares, n_classes = observations[:, 0].square(), self.task.n_classes
        if self.task.published:
            variance = class_means(squares, labels, n_classes)
        else:
            variance = shrunk_class_means(squares, labels, n_classes, _PRIOR_ROWS)
        self.sigma = variance.sqrt().clamp_min(1e-12)

    def forward(self, embeddings: Tensor) -> HeadOutput:
        logits = self.known_logits(embeddings)
        log_shortfall = -functional.softplus(logits)  # log(1 - p)
        allowed = (self.options.sigmas * self.sigma).clamp_max(0.5)
        score = (-logits - self.sigma.log()).amin(1)
        rejected = (log_shortfall > allowed.log()).all(1)
        return HeadOutput(logits.sigmoid(), score, self.catch_all_lead(embeddings), rejected)
