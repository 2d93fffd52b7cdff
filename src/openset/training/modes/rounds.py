"""Rounds in which known classes pass for unknown ones, and how two modes compare in them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor

from openset.choosing.search import MIN_CLASSES, Round
from openset.config.schema import Config
from openset.data.sample import Array
from openset.data.splits import Role, balanced_sample, members_of, rotating_splits, take_groups
from openset.planning.plan import Plan
from openset.runtime.threads import one_thread
from openset.stages.examples import Examples
from openset.stages.fitting import fit_pipeline
from openset.stages.leave_classes_out import pipeline_without
from openset.stages.stage import Task

_MAX_CLASSES, _MAX_IMAGES = 60, 2400
_TESTED_SHARE = 0.25
# Each round trains a network for each mode, so rounds end once this many classes were left out.
_ENOUGH_CLASSES, _MAX_ROUNDS = 12, 3


class Gain(NamedTuple):
    """In AUROC."""

    mean: float
    error: float


class Rounds:
    """On a sample of the known examples, without those that are set aside."""

    def __init__(self, plan: Plan, seed: int) -> None:
        rng = np.random.default_rng(seed)
        classes = rng.permutation(len(plan.classes))[:_MAX_CLASSES]
        rows = plan.used_rows[np.isin(plan.labels[plan.used_rows], classes)]
        self.rows = rows[balanced_sample(plan.labels[rows], _MAX_IMAGES, rng)]  # of the plan
        self.labels, self.groups = plan.labels[self.rows], plan.groups[self.rows]
        self.drawn = self._draw(np.unique(self.labels), rng)

    def _draw(self, classes: Array, rng: np.random.Generator) -> list[Round]:
        if len(classes) < MIN_CLASSES:
            return []
        n_unknown, rounds = round(len(classes) / 3), []
        count = min(_MAX_ROUNDS, math.ceil(_ENOUGH_CLASSES / n_unknown))
        for known in rotating_splits(len(classes), n_unknown, count, rng):
            is_known = np.isin(self.labels, classes[known])
            taken = take_groups(self.labels, self.groups, _TESTED_SHARE, rng)
            if (taken & is_known).any():
                rounds.append(Round(classes[known], taken | ~is_known))
        return rounds

    @one_thread()
    @torch.no_grad()
    def placements(self, one: Round, embeddings: Tensor, config: Config, task: Task) -> Array:
        """For each tested row, the share of the other kind, known or not, that it is told from.

        The mean over either kind is the AUROC (DeLong et al. 1988).
        """
        is_new, tested = ~np.isin(self.labels, one.known), one.tested
        examples = Examples.of(embeddings, self.labels, self.groups, Role.FIT)
        masks = map(torch.from_numpy, (is_new, tested))
        pipeline, rest, _ = pipeline_without(config, task, examples, *masks)
        held_out = fit_pipeline(pipeline, rest)
        scores, is_new = pipeline.predict(embeddings[tested]).score.numpy(), is_new[tested]
        # The known rows have tuned the head, so only their scores out of fold are fair.
        scores[~is_new] = pipeline.class_offsets(held_out.scores, held_out.nearest).numpy()
        below: Array = rankdata(scores)
        for kind in is_new, ~is_new:
            below[kind] = (below[kind] - rankdata(scores[kind])) / (~kind).sum()
        return np.where(is_new, below, 1 - below)

    def gain(self, ours: Sequence[Array], theirs: Sequence[Array]) -> Gain:
        """In the rounds that both had. The unknown classes and the known groups are the draws."""
        count = min(len(ours), len(theirs))
        ours, theirs, played = ours[:count], theirs[:count], self.drawn[:count]
        gains = np.concatenate([a - b for a, b in zip(ours, theirs, strict=True)])
        rows = np.concatenate([np.flatnonzero(one.tested) for one in played])
        is_new = np.concatenate([~np.isin(self.labels[one.tested], one.known) for one in played])
        variance = _variance_of_mean(gains[is_new], self.labels[rows[is_new]])
        variance += _variance_of_mean(gains[~is_new], self.groups[rows[~is_new]])
        return Gain(auroc_of(ours) - auroc_of(theirs), math.sqrt(variance))


def auroc_of(placements: Sequence[Array]) -> float:
    return float(np.mean([one.mean() for one in placements]))


def _variance_of_mean(values: Array, draws: Array) -> float:
    means = np.array([values[rows].mean() for rows in members_of(draws)])
    return float(means.var(ddof=1) / len(means)) if len(means) > 1 else 1.0
