"""Measures embeddings by rounds, in each of which some known classes pass for unknown ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from openset.config.schema import Config
from openset.data.sample import Array
from openset.data.splits import Role, take_groups
from openset.model.metrics import compute_metrics
from openset.model.new_data import UNKNOWN
from openset.stages.examples import Examples
from openset.stages.fitting import fit_pipeline
from openset.stages.pipeline import Pipeline
from openset.stages.stage import Task

_TESTED_SHARE = 0.3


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
        tested = take_groups(labels, groups, _TESTED_SHARE, rng)
        if (tested & np.isin(labels, known)).any():
            rounds.append(Round(np.sort(known), tested | ~np.isin(labels, known)))
    return rounds


@torch.no_grad()
def play_rounds(
    embeddings: Tensor, labels: Array, groups: Array, rounds: Sequence[Round], config: Config
) -> Outcome:
    """The tested known rows also set each round's threshold, which saves fitting by folds."""
    if len(embeddings) < embeddings.shape[1]:
        # A few rows span few directions. Leaving out the others keeps every length and angle.
        embeddings = torch.linalg.qr(embeddings.T).R.T
    settings: dict[str, Any] = {"published": config.threshold == "published", "seed": config.seed}
    metrics = []
    by_class: dict[int, list[float]] = {}
    for known, tested in rounds:
        truth = np.where(np.isin(labels, known), np.searchsorted(known, labels), UNKNOWN)
        roles = np.where(tested, Role.TUNE | Role.CALIBRATE, Role.FIT)
        examples = Examples.of(embeddings, truth, groups, roles)
        pipeline = Pipeline(config, Task(embeddings.shape[1], len(known), **settings))
        fit_pipeline(pipeline, examples[examples.labels != UNKNOWN])

        verdicts, is_known = pipeline.judge(embeddings[tested]), truth[tested] != UNKNOWN
        names = [str(label) for label in known]
        metrics.append(compute_metrics(verdicts, examples.labels[tested], names))
        for label in np.unique(labels[truth == UNKNOWN]).tolist():
            rows = is_known | (labels[tested] == label)
            auroc = roc_auc_score(~is_known[rows], verdicts.score[rows])
            by_class.setdefault(label, []).append(auroc)
    return Outcome(metrics, np.array([np.mean(by_class[label]) for label in sorted(by_class)]))
