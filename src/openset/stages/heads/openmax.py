"""OpenMax (Bendale and Boult 2016).

w_c is the extreme-value CDF of the distance from the logits v to class c's mean logits. The class
of rank r <= alpha keeps v_c (1 - w_c (alpha + 1 - r) / alpha), and what is taken off becomes the
logit of "unknown". The published rule rejects when unknown wins or the winner is under epsilon.
score = log((1 - p) / p) for the revised probability p of the best class.

Under calibration, alpha is scaled to the number of classes, tails come from held-out rows, and the
logits' arbitrary offset is fixed: for distances each row's smallest is 0, and for the revision its
largest is the training mean of that, so a confident outlier is not penalised for its confidence.
"""

import math

import torch
from torch import Tensor

from openset.config.options import OpenMaxOptions
from openset.stages.heads.base import HeadOutput
from openset.stages.heads.linear import LinearHead, log_odds_against
from openset.stages.stage import Task
from openset.vectors.geometry import class_means, distances, in_chunks, shrunk_class_means, unit
from openset.vectors.space import COSINE

_EUCLIDEAN_SCALE = 200
_PAPER_CLASSES = 1000
# Under calibration, a class's own tail is at most this share of its rows; else tails are pooled.
_TAIL_SHARE = 0.2
_PRIOR_ROWS = 10


class OpenMaxHead(LinearHead):
    has_published_rule = True
    options_schema = OpenMaxOptions
    options: OpenMaxOptions
    means: Tensor
    location: Tensor
    scale: Tensor

    def __init__(self, task: Task, options: OpenMaxOptions) -> None:
        super().__init__(task, options)
        self.declare("means", "location", "scale")
        scaled = math.ceil(options.alpha * task.n_classes / _PAPER_CLASSES)
        self.alpha = min(options.alpha if task.published else scaled, task.n_classes)

    def fit_known(self, embeddings: Tensor, labels: Tensor) -> None:
        logits = in_chunks(self._activations, embeddings)
        usable = self._usable(logits.argmax(1) == labels, labels)
        self.means = class_means(logits[usable], labels[usable], self.task.n_classes)

    def observe(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        logits = self._activations(embeddings)
        own_distance = self._distances(logits).gather(1, labels[:, None])[:, 0]
        return torch.stack([own_distance, (logits.argmax(1) == labels).float()], dim=1)

    def tune(self, observations: Tensor, labels: Tensor) -> None:
        usable = self._usable(observations[:, 1] > 0, labels)
        distance, labels = observations[usable, 0].double(), labels[usable]
        n_classes, tail = self.task.n_classes, self.options.tail

        typical = shrunk_class_means(distance, labels, n_classes, _PRIOR_ROWS).clamp_min(1e-9)
        relative = distance / typical[labels]
        pooled = _fit_tail(relative, max(tail, int(_TAIL_SHARE * len(relative)))) or (2.0, 0.5)
        location, scale = pooled[0] * typical, pooled[1] * typical
        for label in range(n_classes):
            own = distance[labels == label]
            has_tail = self.task.published or _TAIL_SHARE * len(own) >= tail
            if has_tail and (fitted := _fit_tail(own, tail)):
                location[label], scale[label] = fitted
        self.location, self.scale = location.float(), scale.float()

    def forward(self, embeddings: Tensor) -> HeadOutput:
        logits = self._activations(embeddings)
        standardised = (self._distances(logits) - self.location) / self.scale
        outlying = 1 - torch.exp(-standardised.clamp_max(20).exp())

        if not self.task.published:
            logits = logits - logits.amax(1, keepdim=True) + self.means.diagonal().mean()
        top = logits.topk(self.alpha).indices
        by_rank = torch.arange(self.alpha, 0, -1, device=logits.device) / self.alpha
        taken = logits * outlying * torch.zeros_like(logits).scatter(1, top, by_rank.expand_as(top))
        revised = torch.cat([logits - taken, taken.sum(1, keepdim=True)], dim=1)
        probabilities = revised.softmax(1)
        known, unknown = probabilities[:, :-1], probabilities[:, -1]
        rejected = (unknown > known.amax(1)) | (known.amax(1) < self.options.epsilon)
        if self.task.published:
            score = log_odds_against(revised, known.argmax(1))
        else:
            # Revision can sink the best class below the rest; it is still the nearest one.
            score = log_odds_against(revised, top[:, 0])
            known = logits.softmax(1) * (1 - unknown[:, None]).clamp_min(1e-6)
        return HeadOutput(known, score, self.catch_all_lead(embeddings), rejected)

    def _activations(self, embeddings: Tensor) -> Tensor:
        logits = self.known_logits(embeddings)
        return logits if self.task.published else logits - logits.amin(1, keepdim=True)

    def _distances(self, logits: Tensor) -> Tensor:
        euclidean = distances(logits, self.means)
        cosine = COSINE.distance(unit(logits), unit(self.means))
        if self.options.distance == "eucos":
            return euclidean / _EUCLIDEAN_SCALE + cosine
        return euclidean if self.options.distance == "euclidean" else cosine

    def _usable(self, correct: Tensor, labels: Tensor) -> Tensor:
        """The correctly classified rows, and all rows of a class that has none."""
        hits = labels[correct].bincount(minlength=self.task.n_classes)
        return correct | (hits[labels] == 0)


def _fit_tail(values: Tensor, size: int) -> tuple[float, float] | None:
    """Location and scale of the largest values, or None where they are too alike to have any.

    The authors' Weibull, fitted after a large shift, is this minimum-type Gumbel.
    """
    from scipy.stats import gumbel_l

    tail = values.topk(min(size, len(values))).values
    if len(tail) < 2 or tail[0] - tail[-1] <= 1e-5 * tail[0].abs() + 1e-6:
        return None
    middle, spread = float(tail.mean()), float(tail.std())
    location, scale = gumbel_l.fit(((tail - middle) / spread).numpy())
    return middle + spread * float(location), spread * float(scale)
