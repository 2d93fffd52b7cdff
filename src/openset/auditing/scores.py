"""Scores each example: the chance that its label is wrong, and whether it is of no class.

An example's true class is a softmax of its similarity to each class. Its label is that class, or
with some chance another. All of this is fitted to the given labels by maximum likelihood, so that
clean data gives a chance near 0 and its hard examples are not flagged. The fit also learns whether
wrong labels go to look-alike classes, and whether they strike lone examples or groups.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from openset.auditing.settings import AUDIT
from openset.auditing.similarity import ClassSimilarity, HeldOutViews
from openset.data.sample import Array
from openset.vectors.geometry import distances, unit
from openset.vectors.neighbours import kneighbors

_MAX_FITTED = 10_000
# For each parameter of the label model: its usual value, the penalty for leaving it, and its
# limits. The parameters are the log weights of the three views; the weight of a class's size; the
# log odds of a wrong label, and their change with the log group size; and the pull of look-alikes.
_USUAL, _PENALTY, _LOW, _HIGH = torch.tensor(
    [
        *[(0, 0.02, -8, 3.5)] * 3,
        (0, 0.5, -3, 3),
        (-2, 0.1, -12, 4),
        (0, 0.5, -5, 5),
        (0, 0.2, -2, 12),
    ],
    dtype=torch.float64,
).T


@dataclass
class LabelScores:
    log_odds: Tensor  # that the label is wrong; minus infinity where it could not be scored
    suggested: Tensor  # the likeliest other class
    likeliest: Tensor  # the class that the example looks like, whatever its label


def score_labels(similarity: ClassSimilarity, groups: Array, seed: int) -> LabelScores:
    """A second pass leaves out the first one's suspects. The mean of both evens out the folds."""
    rng, labels = np.random.default_rng(seed), similarity.labels
    first = similarity.held_out_views(torch.ones_like(labels, dtype=torch.bool), rng)
    if similarity.n_classes == 1 or not first.scored.any():
        return LabelScores(torch.full(labels.shape, -torch.inf), labels, labels)
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    model = _LabelModel(similarity, torch.from_numpy(sizes[group_of]))
    second = similarity.held_out_views(model.scores(first, rng).log_odds < 0, rng)
    both = HeldOutViews((first.views + second.views) / 2, first.scored & second.scored)
    return model.scores(both, rng)


class _LabelModel:
    def __init__(self, similarity: ClassSimilarity, group_sizes: Tensor) -> None:
        self._candidates, self._log_group_sizes = similarity.candidates, group_sizes.log()
        self._log_class_sizes = similarity.labels.bincount().clamp_max(AUDIT.full_class).log()
        self._pairs = similarity.between_classes().double()

    def scores(self, held_out: HeldOutViews, rng: np.random.Generator) -> LabelScores:
        scored = held_out.views[:, held_out.scored]
        spread = (scored - scored.mean(2, keepdim=True)).std((1, 2), keepdim=True)
        views = held_out.views.double() / spread.clamp_min(1e-9)
        rows = torch.from_numpy(rng.permutation(np.flatnonzero(held_out.scored))[:_MAX_FITTED])

        @torch.enable_grad()
        def loss(values: Array) -> tuple[float, Array]:
            parameters = torch.tensor(values, requires_grad=True)
            total = _PENALTY @ (parameters - _USUAL).square()
            total = total - self._joint(parameters, views, rows)[1].logsumexp(1).sum()
            return total.item(), torch.autograd.grad(total, parameters)[0].numpy()

        bounds = list(zip(_LOW.tolist(), _HIGH.tolist(), strict=True))
        best = minimize(loss, _USUAL.numpy(), method="L-BFGS-B", jac=True, bounds=bounds).x
        looks, joint = self._joint(torch.from_numpy(best), views, torch.arange(views.shape[1]))
        log_odds = joint[:, 1:].logsumexp(1) - joint[:, 0]
        return LabelScores(
            log_odds.masked_fill(~held_out.scored, -torch.inf),
            self._candidates[:, 1:].gather(1, looks[:, 1:].argmax(1, keepdim=True))[:, 0],
            self._candidates.gather(1, looks.argmax(1, keepdim=True))[:, 0],
        )

    def _joint(self, parameters: Tensor, views: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """For each candidate: log P(true class), and log P(true class and the given label)."""
        size_weight, odds, by_group, pull = parameters[3:]
        candidates = self._candidates[rows]
        logits = torch.einsum("v,vrc->rc", parameters[:3].exp(), views[:, rows])
        looks = (logits + size_weight * self._log_class_sizes[candidates]).log_softmax(1)
        log_odds = odds + by_group * self._log_group_sizes[rows, None]
        chance = AUDIT.max_noise_rate * log_odds.sigmoid()
        goes_to = (pull * self._pairs).fill_diagonal_(-1e9).log_softmax(1)
        wrong = chance.log() + goes_to[candidates[:, 1:], candidates[:, :1]]
        return looks, looks + torch.cat([(1 - chance).log(), wrong], dim=1)


def stray_scores(similarity: ClassSimilarity) -> Tensor:
    """How unlike every class each example is, from 0 to 1. Above 0.5, it is a stray."""
    rows, means, metric = similarity.rows, similarity.means, similarity.metric
    if not metric.is_angular:
        # A rare answer among a few possible ones is far from the mean, and no fault.
        measured = [len(column.unique()) > AUDIT.few_values for column in rows.T]
        rows, means = rows[:, measured], means[:, measured]
    away = kneighbors(rows, means, 1, distances).distances[:, 0]
    excess = away - away.median()
    # Where most rows are equal, the median deviation is 0.
    deviation = max(1.48 * float(excess.abs().median()), float(excess.abs().mean()) / 2, 1e-6)
    outlyingness = excess.clamp_min(0) / deviation / AUDIT.stray_deviations
    if metric.is_angular:
        cosines = -kneighbors(rows, unit(means), 1, metric.dissimilarity).distances[:, 0]
        shortfall = (1 - cosines / cosines.median()) / (1 - AUDIT.stray_similarity)
        outlyingness = outlyingness.maximum(shortfall)
    else:
        # The long tail of a measurement is no fault either, where its rows have neighbours.
        far = outlyingness > 0.5  # halfway to a stray
        reach = AUDIT.stray_reach * away.median().clamp_min(1e-6)
        apart = kneighbors(rows[far], rows, AUDIT.neighbours + 1, distances).distances[:, -1]
        outlyingness[far] = outlyingness[far].minimum(apart / reach)
    return torch.sigmoid(AUDIT.stray_sharpness * outlyingness.double().log())
