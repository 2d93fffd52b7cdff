"""Measures embeddings by rounds, in each of which some known classes pass for unknown ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from openset.config.schema import Config
from openset.data.sample import Array
from openset.data.splits import Role, take_groups
from openset.metrics.figures import UNKNOWN, auroc, compute_metrics
from openset.stages.examples import Examples
from openset.stages.leave_classes_out import fit_without
from openset.stages.stage import Task

# Fitted on more, any backbone does so well on easy data that none can be seen to do better.
_FITTED_SHARE = 0.3


class Round(NamedTuple):
    known: Array  # the labels that stay known
    tested: Array  # a mask of the rows that are not fitted on


@dataclass
class Outcome:
    rounds: list[dict[str, Any]]  # the metrics of each
    by_class: Array  # the mean AUROC against each class that passed for unknown

    @property
    def auroc(self) -> float:
        return float(np.mean([metrics["auroc"] for metrics in self.rounds]))


def draw_rounds(
    labels: Array, groups: Array, known_lists: Sequence[Array], rng: np.random.Generator
) -> list[Round]:
    """Rounds that have no group of a known class to test on are left out."""
    rounds = []
    for known in known_lists:
        fitted = take_groups(labels, groups, _FITTED_SHARE, rng)
        tested = ~np.isin(groups, groups[fitted | ~np.isin(labels, labels[fitted])])
        if (tested & np.isin(labels, known)).any():
            rounds.append(Round(np.sort(known), tested | ~np.isin(labels, known)))
    return rounds


@torch.no_grad()
def score_rounds(
    embeddings: Tensor, labels: Array, groups: Array, rounds: Sequence[Round], config: Config
) -> Outcome:
    if len(embeddings) < embeddings.shape[1]:
        # A few rows span few directions. Leaving out the others keeps every length and angle.
        embeddings = torch.linalg.qr(embeddings.T).R.T
    task = Task(
        embeddings.shape[1],
        int(labels.max()) + 1,
        published=config.threshold == "published",
        seed=config.seed,
    )
    examples = Examples.of(embeddings, labels, groups, Role.FIT)
    metrics = []
    by_class: dict[int, list[float]] = {}
    for known, tested in rounds:
        truth = np.where(np.isin(labels, known), np.searchsorted(known, labels), UNKNOWN)
        masks = map(torch.from_numpy, (truth == UNKNOWN, tested))
        verdicts = fit_without(config, task, examples, *masks).predict(embeddings[tested])
        is_known = truth[tested] != UNKNOWN
        names = [str(label) for label in known]
        metrics.append(compute_metrics(verdicts, torch.from_numpy(truth[tested]), names))
        for label in np.unique(labels[truth == UNKNOWN]).tolist():
            rows = is_known | (labels[tested] == label)
            by_class.setdefault(label, []).append(auroc(verdicts.score[rows], is_known[rows]))
    return Outcome(metrics, np.array([np.mean(by_class[label]) for label in sorted(by_class)]))
