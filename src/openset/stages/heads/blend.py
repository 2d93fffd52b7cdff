"""The default head: several views of "unknown", each standardised on held-out rows, added up.

q is the unit-length embedding, centred, and whitened by the pooled within-class covariance with
Ledoit-Wolf shrinkage; m_c is class c's mean there.

- logit: the largest logit.
- reach: max_c q.m_c / (|m_c|^2 sqrt|q|), the share of the way that q gets towards a class mean.
- distance: from q to the nearest m_c, within the subspace that the means span.
- angle: min_c angle(q, m_c) / r_c, where r_c is the mean angle of class c's held-out rows. A carton
  looks the same on every shelf and an apple does not, so each class gets its own tolerance.
- boundary: the mean distance from the embedding to the linear layer's boundaries between the
  winner and each other class, over its distance from the training mean (Liu and Qin 2024).
- length: that of the embedding.
- neighbour: the mean cosine to the three nearest training rows, about their mean.

`choose_weights` says how much each counts. The class is named by the cosine between q and m_c.

Logit and reach grow with a measurement's size, and an angle ignores it. On a table the score is
therefore the distance to the nearest m_c, in the whole space and the subspace, which also names it.
"""

import math
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from openset.config.options import BlendOptions
from openset.data.splits import balanced_sample
from openset.stages.heads.base import HeadOutput
from openset.stages.heads.linear import LinearHead
from openset.stages.stage import Task
from openset.vectors.geometry import class_means, distances, shrunk_class_means, unit
from openset.vectors.neighbours import kneighbors
from openset.vectors.space import COSINE, LEAST_SHRINKAGE, Space


class Weights(NamedTuple):
    """How much each view counts. No one mix suits all data, so they are interpolated in pairs."""

    logit: float = 0
    reach: float = 0
    distance: float = 0
    angle: float = 0
    boundary: float = 0
    length: float = 0
    neighbour: float = 0


_VIEWS = len(Weights._fields)
_ANGLE, _NEIGHBOUR = map(Weights._fields.index, ("angle", "neighbour"))
_MAX_REFERENCES = 4000
# In radians. Copies of one picture, or a table, would otherwise give a radius of 0.
_MIN_ANGLE = 0.01
_USUAL_SHARPNESS = 16
_SHARPNESS_CHOICES = torch.logspace(0, 6.5, 14, base=2)


class BlendTuning(NamedTuple):
    """Chosen on training images, after some test figures had been seen.

    The images were those of Grocery, the signs, ETH-80, CIFAR-100 and Omniglot. The mixes for
    a network from scratch come from the first three, CIFAR-10 and MNIST.
    """

    many_classes: Weights = Weights(logit=1, reach=1, distance=0.5, angle=3)
    # A few means span little of a pretrained space, so the examples themselves add more.
    few_classes: Weights = Weights(logit=1, reach=1, distance=1.0, angle=3.5, neighbour=2.5)
    # A network that has seen thousands of each class answers strongly only to what it knows. One
    # that has seen dozens answers to anything, and no one view is best on all data.
    well_trained: Weights = Weights(logit=1, angle=1, boundary=2, length=1)
    little_trained: Weights = Weights(1, 0.5, 0.5, 1, 0.5, 0.5, 0.5)
    few_to_many_classes: tuple[int, int] = 10, 30
    few_to_many_examples: tuple[int, int] = 200, 1000
    neighbours: int = 3
    # A few groups say little about a class's radius, so each borrows this many average ones.
    prior_groups: int = 4
    widest_quantile: float = 0.85


TUNED = BlendTuning()


class BlendHead(LinearHead):
    names_by_logits = False
    options_schema = BlendOptions
    options: BlendOptions
    centre: Tensor
    whiten: Tensor
    basis: Tensor
    means: Tensor  # in `basis`
    radius: Tensor
    origin: Tensor  # the mean of the embeddings as they come
    references: Tensor  # directions from there
    normals: Tensor  # classes x classes: the length of the difference of two classes' weights
    view_mean: Tensor
    view_weight: Tensor
    sharpness: Tensor
    group_size: Tensor

    def __init__(self, task: Task, options: BlendOptions) -> None:
        super().__init__(task, options)
        self.declare("centre", "whiten", "basis", "means", "origin", "references", "normals")
        self.declare("radius", "view_mean", "view_weight", "sharpness")
        self.register_buffer("group_size", torch.ones(()))

    def choose(self, embeddings: Tensor, labels: Tensor, groups: Tensor) -> None:
        self.group_size = groups.unique(return_counts=True)[1].float().median()

    def fit_known(self, embeddings: Tensor, labels: Tensor) -> None:
        means = self.task.metric.class_means(embeddings, labels, self.task.n_classes)
        space = Space.of_classes(self.task.metric, embeddings, labels, means, LEAST_SHRINKAGE)
        self.centre, self.whiten, means = space.centre, space.whiten, space.whitened(means)
        directions = torch.linalg.svd(means, full_matrices=False).Vh
        self.basis = directions[: self.task.n_classes - 1].T.contiguous()
        self.means = means @ self.basis

        self.origin = class_means(embeddings, labels, self.task.n_classes).mean(0)
        rng = np.random.default_rng(self.task.seed)
        sample = balanced_sample(labels.numpy(), _MAX_REFERENCES, rng)
        is_used = choose_weights(self.options, self.task)[_NEIGHBOUR] > 0
        # Unused, they would only carry examples into every export.
        self.references = (
            unit(embeddings[sample] - self.origin) if is_used else 0 * self.origin[None]
        )
        weights = self.linear.weight[: self.task.n_classes]
        self.normals = torch.cdist(weights, weights).clamp_min(1e-6)

    def observe(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        """The views, with the angle to the own class; if that is named; log-loss by sharpness."""
        whitened = self._whitened(embeddings)
        views, cosines = self._measure(embeddings, whitened)
        views.insert(_ANGLE, self._angle_to(labels, whitened))
        is_right = (cosines.argmax(1) == labels).float()
        losses = [self.loss(cosines * sharpness, labels) for sharpness in _SHARPNESS_CHOICES]
        return torch.stack([*views, is_right, *losses], dim=1)

    def tune(self, observations: Tensor, labels: Tensor) -> None:
        views, losses = observations[:, :_VIEWS].clone(), observations[:, _VIEWS + 1 :]
        self.radius = self._radii(views[:, _ANGLE], labels, observations[:, _VIEWS] > 0)
        views[:, _ANGLE] /= self.radius[labels]

        self.view_mean = views.mean(0)
        spread = views.std(0, correction=0).maximum(1e-3 * self.view_mean.abs() + 1e-6)
        self.view_weight = choose_weights(self.options, self.task) / spread
        self.sharpness = _SHARPNESS_CHOICES[losses.mean(0).argmin()].clone()

    def take_scale(self, whole: Self) -> None:
        self.view_mean, self.view_weight = whole.view_mean, whole.view_weight

    def forward(self, embeddings: Tensor) -> HeadOutput:
        whitened = self._whitened(embeddings)
        views, cosines = self._measure(embeddings, whitened)
        closest = (cosines.clamp(-1, 1).acos() / self.radius).argmin(1)
        views.insert(_ANGLE, self._angle_to(closest, whitened) / self.radius[closest])
        score = ((torch.stack(views, dim=1) - self.view_mean) * self.view_weight).sum(1)
        probabilities = (cosines * self.sharpness).softmax(1)
        return HeadOutput(probabilities, score, self.catch_all_lead(embeddings))

    def _radii(self, angles: Tensor, labels: Tensor, is_right: Tensor) -> Tensor:
        """Neither wrong labels nor a grab-bag class may make a radius that lets everything in."""
        rows, prior = is_right | ~is_right.any(), TUNED.prior_groups * float(self.group_size)
        radii = shrunk_class_means(angles[rows], labels[rows], self.task.n_classes, prior)
        return radii.clamp_max(radii.quantile(TUNED.widest_quantile)).clamp_min(_MIN_ANGLE)

    def _whitened(self, embeddings: Tensor) -> Tensor:
        space = Space(self.task.metric, self.centre, self.whiten)
        return space.whitened(self.task.prepare(embeddings))

    def _angle_to(self, classes: Tensor, whitened: Tensor) -> Tensor:
        """From the chord, because a small angle's cosine rounds towards 1."""
        if not self.task.metric.is_angular:
            return torch.zeros_like(whitened[:, 0])
        chord = (unit(whitened) - unit(self.means[classes] @ self.basis.T)).norm(dim=1)
        angle: Tensor = 2 * (chord / 2).clamp_max(1).asin()
        return angle.clamp_min(_MIN_ANGLE)

    def _measure(self, embeddings: Tensor, whitened: Tensor) -> tuple[list[Tensor], Tensor]:
        """The views but the angle, each higher for more unknown, and the cosine to each class."""
        length = whitened.norm(dim=1, keepdim=True).clamp_min(1e-12)
        projected = whitened @ self.basis
        mean_lengths = self.means.norm(dim=1).clamp_min(1e-12)
        along = projected @ self.means.T / mean_lengths
        distance = kneighbors(projected, self.means, 1).distances[:, 0]
        if not self.task.metric.is_angular:
            aside = (whitened - projected @ self.basis.T).norm(dim=1)
            whole = (distance.square() + aside.square()).sqrt()
            closeness = -distances(projected, self.means).square() / _USUAL_SHARPNESS
            idle = torch.zeros_like(whole)
            return [idle, whole, distance, idle, idle, idle], closeness
        logits, centred = self.known_logits(embeddings), embeddings - self.origin
        logit, winner = logits.max(1)
        reach = (along / mean_lengths / length.sqrt()).amax(1)
        boundaries = ((logit[:, None] - logits) / self.normals[winner]).mean(1)
        boundary = boundaries / centred.norm(dim=1).clamp_min(1e-12)
        nearest = kneighbors(unit(centred), self.references, TUNED.neighbours, COSINE.dissimilarity)
        neighbour = nearest.distances.mean(1)
        views = [-logit, -reach, distance, -boundary, -embeddings.norm(dim=1), neighbour]
        return views, along / length


def choose_weights(options: BlendOptions, task: Task) -> Tensor:
    """If the user gives any weight, the others are those for many classes."""
    given = {name: getattr(options, f"{name}_weight") for name in Weights._fields}
    given = {name: weight for name, weight in given.items() if weight is not None}
    if given or not task.metric.is_angular:
        return torch.tensor(TUNED.many_classes._replace(**given))
    if task.trained_per_class > 1:
        ends = TUNED.little_trained, TUNED.well_trained
        share = _how_far(task.trained_per_class, TUNED.few_to_many_examples)
    else:
        ends = TUNED.few_classes, TUNED.many_classes
        share = _how_far(task.n_classes, TUNED.few_to_many_classes)
    first, second = torch.tensor(ends).unbind()
    return first.lerp(second, share)


def _how_far(count: int, ends: tuple[int, int]) -> float:
    """From 0 at the first to 1 at the second, on a logarithmic scale."""
    return float(np.interp(math.log(max(count, 1)), np.log(ends), (0, 1)))
