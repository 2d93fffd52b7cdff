"""Chooses how much to favour described classes, by treating some real classes as described."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from openset.data.splits import Role, take_groups
from openset.extensions.described.generator import Generator
from openset.extensions.described.naming import DescribedClasses
from openset.extensions.described.unknown_score import DescribedScore
from openset.stages.examples import Examples
from openset.stages.stage import Task
from openset.vectors.geometry import balancing_weights

_HELD_OUT_SHARE = 0.25
_NEAR_BEST = 0.97


class Balance(NamedTuple):
    """The bias, and the per-class accuracies that it gave in rehearsal."""

    bias: float
    real_accuracy: float
    described_accuracy: float
    raw_scores: torch.Tensor  # of the pretended classes' rows that the described side won


def choose_balance(generator: Generator, real: Examples, task: Task) -> Balance:
    """A bias with nearly the best harmonic mean of the two sides' accuracies in `task`."""
    rng, classes = np.random.default_rng(task.seed), real.labels.unique()
    count = max(1, min(len(task.described), len(classes) // 4))
    draws = (classes[rng.permutation(len(classes))[:count]] for _ in range(generator.rehearsals))
    trials = [_rehearse(generator, real, pretended, task, rng) for pretended in draws]
    lead, real_gain, described_gain, raw_scores, is_pretended = torch.cat(trials).T

    # With the bias at minus a row's lead, that row and all with a larger lead go to the described.
    order = lead.argsort(descending=True)
    on_described = described_gain[order].cumsum(0) / len(trials)
    on_real = (real_gain.sum() - real_gain[order].cumsum(0)) / len(trials)
    harmonic = 2 * on_real * on_described / (on_real + on_described).clamp_min(1e-9)
    # The top is flat, so take the end of it that costs the real classes least.
    best = torch.nonzero(harmonic >= _NEAR_BEST * harmonic.max())[0, 0]
    # Where the sides lie well apart, that is anywhere before the first real row is lost.
    last = torch.nonzero(on_real >= on_real[best])[-1, 0]
    middle = (lead[order[best]] + lead[order[(last + 1).clamp_max(len(order) - 1)]]) / 2
    accuracies = float(on_real[best]), float(on_described[(best + last) // 2])
    won = (is_pretended > 0) & (lead >= middle)
    return Balance(-float(middle), *accuracies, raw_scores[won] if won.any() else raw_scores)


def _rehearse(
    generator: Generator,
    real: Examples,
    pretended: torch.Tensor,
    task: Task,
    rng: np.random.Generator,
) -> torch.Tensor:
    """For each test row: its lead, part of each side's accuracy, raw score and side."""
    is_pretended = torch.isin(real.labels, pretended)
    rest, unseen = real[~is_pretended], real[is_pretended]
    held_out = ~rest.have(Role.FIT)
    if not held_out.any():
        taken = take_groups(rest.labels.numpy(), rest.groups.numpy(), _HELD_OUT_SHARE, rng)
        held_out = torch.from_numpy(taken)
    generator.fit(rest[~held_out], unseen)
    training = Examples.join([rest[~held_out], generator.examples(pretended)])

    classes, labels = training.labels.unique(return_inverse=True)
    described = tuple(torch.searchsorted(classes, pretended).tolist())
    task = replace(task, n_classes=len(classes), described=described)
    stage = DescribedClasses(task, generator.decoder)
    scorer = stage.likeness = DescribedScore(task, is_aligned=generator.is_aligned)
    results = []
    with torch.no_grad():
        stage.fit(training.embeddings, labels)
        for side, (rows, others) in enumerate(
            ((rest[held_out], stage.is_described), (unseen, ~stage.is_described))
        ):
            logits, lead = stage.contest(rows.embeddings)
            correct = classes[logits.masked_fill(others, -torch.inf).argmax(1)] == rows.labels
            result = torch.zeros(len(rows), 5)
            result[:, 4] = side
            result[:, 3] = scorer.raw_score(rows.embeddings, stage.is_described)
            result[:, 0], result[:, 1 + side] = lead, correct * balancing_weights(rows.labels)
            results.append(result)
    return torch.cat(results)
