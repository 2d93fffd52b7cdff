"""Which changes to a picture leave its class alone? A quick classifier on thumbnails tells.

It is a ridge regression on the pooled responses of random filters, scored out of fold. The same
filters serve all data, on the CPU, so that the answer depends on the images alone.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from openset.data.sample import Array
from openset.data.splits import NEVER_HELD_OUT, assign_folds
from openset.vectors.geometry import class_means

_FOLDS = 3
_EDGE_FILTERS, _COLOUR_FILTERS, _CELLS = 48, 16, 4
_BATCH = 256
_FEWEST_PER_CLASS = 8


@dataclass(frozen=True)
class ProbeTuning:
    """Chosen on the training images of seven data sets, and of sets made to differ in one way.

    The made sets told left from right hands, day from dusk, and upright from upturned cars.
    """

    # The share of its score that a class may lose when mirrored. Symmetric data lost up to 0.17,
    # and digits at least 0.36.
    mirror_loss: float = 0.25
    turn_loss: float = 0.2  # upside down, photos lost 0.32 or more, and those without a top 0.09
    # The share of two classes' separation that must outlast the loss of a cue. Without colour,
    # CIFAR-10 kept 0.82, and lemons and limes 0.58. Without their top, it kept 0.64, and cars 0.13.
    kept_without_cue: float = 0.65
    kept_without_top: float = 0.4
    wide_apart: float = 4  # in standard deviations; a wider separation is no safer
    blind_share: float = 0.2  # of the classes, that cannot be told from another one at all


TUNED = ProbeTuning()


class InvarianceProbe:
    """Each test is true only where the images show that the change does no harm."""

    def __init__(self, thumbnails: Tensor, labels: Array, groups: Array) -> None:
        """`thumbnails` is rows x 3 x side x side, from 0 to 1."""
        rng = np.random.default_rng(0)
        folds = assign_folds(labels, groups, np.ones(len(labels), bool), _FOLDS, rng)
        rows = folds != NEVER_HELD_OUT
        self._images, self._folds = thumbnails[rows], torch.from_numpy(folds[rows])
        self._labels = torch.from_numpy(labels[rows]).unique(return_inverse=True)[1]
        pairs = np.unique(np.stack([self._labels.numpy(), groups[rows]]), axis=1)
        self._n_groups = torch.from_numpy(np.bincount(pairs[0]))

    def ignores_mirroring(self) -> bool:
        """Whether each class looks like its own mirror image.

        It is not enough that the known classes stay apart: a mirrored 2 resembles an unknown 5.
        """
        if not self._can_tell:
            return False
        losses = self._score_lost(self._images.flip(3))
        means, squares = (self._by_class(values) for values in (losses, losses.square()))
        errors = ((squares - means.square()).clamp_min(0) / self._labels.bincount()).sqrt()
        return float((means - 2 * errors).max()) < TUNED.mirror_loss

    def ignores_light(self) -> bool:
        """A strong change of contrast also changes saturation, and so must leave colour no part."""

        def levelled(images: Tensor) -> Tensor:
            spread, mean = torch.std_mean(images, dim=(1, 2, 3), keepdim=True)
            return _features(0.5 + 0.2 * (images - mean) / (spread + 0.01))

        return self.ignores_colour() and self._stay_apart(levelled, TUNED.kept_without_cue)

    def ignores_colour(self) -> bool:
        return self._stay_apart_in_grey

    def turns_are_new(self) -> bool:
        """Whether the pictures have a top, and no turned class is another class.

        Symbols, such as 6 and 9, are ruled out by their mirror images.
        """

        def without_top(images: Tensor) -> Tensor:
            return torch.stack([_features(images.rot90(k, (2, 3))) for k in range(4)]).mean(0)

        return (
            self.ignores_mirroring()
            and float(self._score_lost(self._images.rot90(2, (2, 3))).mean()) > TUNED.turn_loss
            and self._stay_apart(without_top, TUNED.kept_without_top)
        )

    @cached_property
    def _can_tell(self) -> bool:
        """Classes that look the same to this probe may differ in just what a change destroys."""
        if len(self._n_groups) < 2 or self._labels.bincount().median() < _FEWEST_PER_CLASS:
            return False
        return float((self._separations < self._errors).any(1).float().mean()) < TUNED.blind_share

    @cached_property
    def _stay_apart_in_grey(self) -> bool:
        def grey(images: Tensor) -> Tensor:
            return _features(images.mean(1, keepdim=True).expand_as(images))

        return self._stay_apart(grey, TUNED.kept_without_cue)

    def _stay_apart(self, features: Callable[[Tensor], Tensor], share: float) -> bool:
        """Whether all pairs of classes keep that share of their separation in these features."""
        if not self._can_tell:
            return False
        after = self._separate(self._scores(poorer := features(self._images), poorer))
        needed = share * self._separations.clamp_max(TUNED.wide_apart)
        return bool((after + self._errors >= needed)[self._separations > 2 * self._errors].all())

    def _score_lost(self, changed: Tensor) -> Tensor:
        """How far each row's score for its own class falls, as a share of the usual such score."""
        scores = self._plain_scores, self._scores(self._plain, _features(changed))
        before, after = (one.gather(1, self._labels[:, None])[:, 0] for one in scores)
        return (before - after) / before.square().mean().sqrt()

    @cached_property
    def _plain(self) -> Tensor:
        return _features(self._images)

    @cached_property
    def _plain_scores(self) -> Tensor:
        return self._scores(self._plain, self._plain)

    @cached_property
    def _separations(self) -> Tensor:
        return self._separate(self._plain_scores)

    @cached_property
    def _errors(self) -> Tensor:
        """The standard error of each pair's separation."""
        return (1 / self._n_groups[:, None] + 1 / self._n_groups).sqrt()

    def _separate(self, scores: Tensor) -> Tensor:
        """Classes x classes: the sensitivity index d' of the difference of two classes' scores."""
        means = self._by_class(scores)
        covariance = (scores - means[self._labels]).T.cov()
        leads, variances = means.diagonal()[:, None] - means, covariance.diagonal()
        spreads = (variances[:, None] + variances - 2 * covariance).clamp_min(1e-12).sqrt()
        return ((leads + leads.T) / spreads).fill_diagonal_(torch.inf)

    def _by_class(self, values: Tensor) -> Tensor:
        return class_means(values, self._labels, len(self._n_groups))

    def _scores(self, fitted: Tensor, tested: Tensor) -> Tensor:
        """Of each `tested` row, by a fit on the `fitted` rows of the other folds."""
        targets = functional.one_hot(self._labels).float()
        scores = torch.zeros_like(targets)
        for fold in self._folds.unique():
            held = self._folds == fold
            spread, mean = torch.std_mean(fitted[~held], dim=0, correction=0)
            spread += 0.1 * spread.mean() + 1e-6
            weights = _ridge((fitted[~held] - mean) / spread, targets[~held])
            scores[held] = (tested[held] - mean) / spread @ weights
        return scores


def _ridge(rows: Tensor, targets: Tensor) -> Tensor:
    """The weights, by the smaller of the two systems that give them."""
    is_wide = len(rows) < rows.shape[1]
    gram = rows @ rows.T if is_wide else rows.T @ rows
    gram.diagonal().add_(len(rows))
    solved: Tensor = torch.linalg.solve(gram, targets if is_wide else rows.T @ targets)
    return rows.T @ solved if is_wide else solved


def _features(images: Tensor) -> Tensor:
    parts = []
    for batch in images.split(_BATCH):
        centred = (batch - 0.5).contiguous(memory_format=torch.channels_last)
        responses = functional.conv2d(centred, _filters()).relu_()
        parts.append(functional.adaptive_avg_pool2d(responses, _CELLS).flatten(1).sqrt())
    return torch.cat(parts)


@cache
def _filters() -> Tensor:
    generator = torch.Generator().manual_seed(0)
    edges = torch.randn(_EDGE_FILTERS, 1, 3, 3, generator=generator)
    colours = torch.randn(_COLOUR_FILTERS, 3, 1, 1, generator=generator) / 9
    kinds = edges - edges.mean(dim=(2, 3), keepdim=True), colours
    return torch.cat([kind.expand(-1, 3, 3, 3) for kind in kinds])
