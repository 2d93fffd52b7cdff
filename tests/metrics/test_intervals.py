import numpy as np
import pytest
import torch

from openset.metrics.figures import OVERALL, PER_CLASS, compute_metrics
from openset.metrics.intervals import GroupedOutcomes, differences, intervals_of
from openset.stages.pipeline import Verdicts

CLASSES = ["a", "b", "c"]


def draw(rng, n_groups, size, shift=1.5):
    """Each group's rows are nearly one observation."""
    groups = np.arange(n_groups).repeat(size)
    truth = groups % 4 - 1
    score = (
        rng.normal(size=n_groups)[groups] + 0.3 * rng.normal(size=len(groups)) + shift * (truth < 0)
    )
    nearest = np.where(rng.random(n_groups)[groups] < 0.85, truth, truth + 1) % 3
    columns = nearest, np.ones(len(score)), score.round(1), np.ones(len(score)), 2 * (score > 1.2)
    return Verdicts(*map(torch.from_numpy, columns)), torch.from_numpy(truth), groups


def test_a_weight_counts_as_that_many_rows():
    verdicts, truth, groups = draw(np.random.default_rng(0), 80, 3)
    weights = np.random.default_rng(1).integers(1, 5, size=240)
    repeated = torch.from_numpy(np.arange(240).repeat(weights))
    metrics = compute_metrics(verdicts.take(repeated), truth[repeated], CLASSES)
    figures = GroupedOutcomes(verdicts, truth, 3, groups).figures(weights)
    assert [figures[key] for key in OVERALL] == pytest.approx([metrics[key] for key in OVERALL])
    for key in PER_CLASS:
        assert figures[key] == pytest.approx([c[key] for c in metrics["per_class"].values()])


def test_they_cover_the_truth_where_inputs_come_in_groups():
    rng = np.random.default_rng(1)
    true = compute_metrics(*draw(rng, 40_000, 1)[:2], CLASSES)
    hits, widths = [], []
    for _ in range(40):
        verdicts, truth, groups = draw(rng, 80, 10)
        metrics = compute_metrics(verdicts, truth, CLASSES)
        found = intervals_of(GroupedOutcomes(verdicts, truth, 3, groups), metrics)
        hits.append([found[key][0] <= true[key] <= found[key][1] for key in OVERALL])
        widths.append(np.ptp(found["known_rejected"]))
    assert np.mean(hits, axis=0).min() >= 0.85
    assert np.mean(widths) < 0.2


def test_a_perfect_score_on_few_groups_is_not_certain():
    verdicts, truth, groups = draw(np.random.default_rng(0), 16, 50, shift=30)
    metrics = compute_metrics(verdicts, truth, CLASSES)
    found = intervals_of(GroupedOutcomes(verdicts, truth, 3, groups), metrics)
    assert metrics["unknown_rejected"] == found["unknown_rejected"][1] == 1
    assert max(found["unknown_rejected"][0], found["auroc"][0]) < 0.6


def test_a_paired_interval_sees_a_small_steady_gain():
    verdicts, truth, groups = draw(np.random.default_rng(0), 80, 5)
    better = verdicts._replace(score=verdicts.score + 0.2 * (truth < 0))
    sides = [GroupedOutcomes(one, truth, 3, groups) for one in (better, verdicts)]
    auroc = differences(*sides)["auroc"]
    assert 0 < auroc["interval"][0] < auroc["difference"] < auroc["interval"][1] < 0.08
