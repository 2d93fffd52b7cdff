"""Chooses how much to favour described classes, by treating some real classes as described."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from openset.data.splits import Role, take_groups
from openset.extensions.described.generator import Generator
from openset.extensions.described.naming import DESCRIBED, DescribedClasses, DescribedScore
from openset.runtime.threads import one_thread
from openset.stages.examples import Examples
from openset.stages.stage import Task
from openset.vectors.geometry import balancing_weights


class Balance(NamedTuple):
    """The bias, and the per-class accuracies that it gave in rehearsal."""

    bias: float
    real_accuracy: float
    described_accuracy: float
    raw_scores: torch.Tensor  # of the pretended classes' rows that the described side won


@one_thread()
def choose_balance(generator: Generator, real: Examples, task: Task) -> Balance:
    """A bias with nearly the best harmonic mean of the two sides' accuracies in `task`."""
    rng, classes = np.random.default_rng(task.seed), real.labels.unique()
    count = max(1, min(len(task.described), len(classes) // 4))
    draws = (classes[rng.permutation(len(classes))[:count]] for _ in range(generator.rehearsals))
    trials = [_rehearse(generator, real, pretended, task, rng) for pretended in draws]
    margin, real_gain, described_gain, raw_scores, is_pretended = torch.cat(trials).T

    # A bias of minus a row's margin gives that row, and all with more, to the described side.
    order = margin.argsort(descending=True)
    on_described = described_gain[order].cumsum(0) / len(trials)
    on_real = (real_gain.sum() - real_gain[order].cumsum(0)) / len(trials)
    harmonic = 2 * on_real * on_described / (on_real + on_described).clamp_min(1e-9)
    # The top is flat, so take the end of it that costs the real classes least.
    best = torch.nonzero(harmonic >= DESCRIBED.near_best * harmonic.max())[0, 0]
    # Where the sides lie well apart, that end reaches until the first real row is lost.
    last = torch.nonzero(on_real >= on_real[best])[-1, 0]
    middle = (margin[order[best]] + margin[order[(last + 1).clamp_max(len(order) - 1)]]) / 2
    accuracies = float(on_real[best]), float(on_described[(best + last) // 2])
    won = (is_pretended > 0) & (margin >= middle)
    return Balance(-float(middle), *accuracies, raw_scores[won] if won.any() else raw_scores)


def _rehearse(
    generator: Generator,
    real: Examples,
    pretended: torch.Tensor,
    task: Task,
    rng: np.random.Generator,
) -> torch.Tensor:
    """For each test row: its margin, its part of each side's accuracy, its raw score, its side."""
    is_pretended = torch.isin(real.labels, pretended)
    rest, unseen = real[~is_pretended], real[is_pretended]
    held_out = ~rest.have(Role.FIT)
    if not held_out.any():
        labels_and_groups = rest.labels.numpy(), rest.groups.numpy()
        held_out = torch.from_numpy(take_groups(*labels_and_groups, DESCRIBED.held_out_share, rng))
    generator.fit(rest[~held_out], unseen)
    training = Examples.join([rest[~held_out], generator.examples(pretended)])

    classes, labels = training.labels.unique(return_inverse=True)
    described = tuple(torch.searchsorted(classes, pretended).tolist())
    task = replace(task, n_classes=len(classes), described=described)
    stage = DescribedClasses(task, generator.decoder)
    scorer = stage.likeness = DescribedScore(task, is_aligned=generator.is_aligned)
    results = []
    sides = (rest[held_out], stage.is_described), (unseen, ~stage.is_described)
    with torch.no_grad():
        stage.fit(training.embeddings, labels)
        for side, (rows, others) in enumerate(sides):
            logits, margin = stage.logits_and_margin(rows.embeddings)
            correct = classes[logits.masked_fill(others, -torch.inf).argmax(1)] == rows.labels
            gain = correct * balancing_weights(rows.labels)
            raw = scorer.raw_score(rows.embeddings, stage.is_described)
            columns = margin, gain * (1 - side), gain * side, raw, torch.full_like(raw, side)
            results.append(torch.stack(columns, dim=1))
    return torch.cat(results)
