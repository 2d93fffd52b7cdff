from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import Blobs, fitted_pipeline, rejected_share

from openset.data.images.bursts import find_bursts
from openset.data.splits import Role
from openset.measuring.held_out import rate_range
from openset.stages import negatives
from openset.stages.calibration import Calibration, ScoreNormaliser

SCORES = st.lists(st.integers(-50, 50).map(float), min_size=1, max_size=200).map(torch.tensor)


def calibrated(scores, labels=None, n_groups=None):
    calibration = Calibration()
    labels = torch.zeros(len(scores), dtype=torch.long) if labels is None else labels
    calibration.fit(scores, labels, labels, n_groups or len(scores))
    return calibration


@given(SCORES, SCORES)
def test_a_p_value_counts_the_scores_at_least_as_unknown(held_out, queries):
    expected = (1 + (held_out >= queries[:, None]).sum(1)) / (len(held_out) + 1)
    torch.testing.assert_close(calibrated(held_out)(queries), expected)


@given(SCORES, st.floats(0.01, 0.99), st.randoms())
def test_the_threshold_rejects_what_the_p_value_does(scores, rate, random):
    labels = torch.tensor([random.choice([0, 0, 0, 1, 2]) for _ in scores])
    calibration = calibrated(scores, labels)
    rate = max(rate, calibration.lowest_rate)
    queries = torch.arange(-52, 52, 0.5)
    assert (calibration(queries).diff() <= 0).all()
    assert torch.equal(calibration(queries) <= rate, queries > calibration.threshold(rate))
    assert (calibration(scores) <= rate).float().mean() <= rate


@given(SCORES)
def test_a_normalised_score_rises_strictly_also_past_the_last_score(scores):
    normaliser = ScoreNormaliser()
    normaliser.fit(scores)
    values = normaliser(torch.arange(-80.0, 80.0))
    assert values.isfinite().all()
    assert (values.diff() > 0).all()


def test_a_large_table_is_thinned_without_rejecting_more():
    scores = torch.arange(50_000.0)
    calibration = calibrated(scores)
    exact = (1 + 50_000 - scores[::7]) / 50_001
    assert len(calibration.steps) <= 2048
    assert (calibration(scores[::7]) >= exact - 1e-7).all()
    assert (calibration(scores[::7]) <= exact * 1.02).all()


def test_a_burst_counts_as_one_observation():
    assert calibrated(torch.arange(100.0), n_groups=9).lowest_rate == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("head", "outlier_filter"),
    [
        ("blend", "lof"),
        ("blend", "cluster"),
        ("softmax", "lof"),
        ("openmax", "none"),
        ("doc", "lof"),
    ],
)
@pytest.mark.parametrize("cross_validated", [True, False])
def test_the_rate_holds_over_many_draws(head, outlier_filter, cross_validated):
    roles = np.resize([Role.FIT, Role.FIT, Role.TUNE, Role.CALIBRATE, Role.CALIBRATE], 300)
    shares = []
    for seed in range(12 if cross_validated else 30):
        blobs = Blobs(seed, spread=0.8)
        pipeline = fitted_pipeline(
            *blobs.draw([100] * 3),
            roles=Role.CROSS if cross_validated else roles,
            head=head,
            filter=outlier_filter,
            calibration={"filter_share": 0.5},
        )
        rows, _ = blobs.draw([700] * 3)
        shares.append([rejected_share(pipeline, rows, rate) for rate in (0.05, 0.2)])
    low, high = np.mean(shares, axis=0)
    assert 0.025 < low < 0.06
    assert 0.15 < high < 0.22


def in_bursts(blobs, lengths):
    scenes, labels = blobs.draw([len(lengths)] * 4)
    lengths = torch.tensor(lengths * 4)
    rows = scenes.repeat_interleave(lengths, 0)
    return rows + 0.15 * blobs.noise(len(rows)), labels.repeat_interleave(lengths)


def with_wrong_labels(blobs):
    rows, labels = blobs.draw([80] * 4)
    labels[::20] = (labels[::20] + 1 + torch.arange(16) % 3) % 4
    return rows, labels


def with_two_looks(blobs):
    rows, labels = blobs.draw([60] * 4)
    return rows, labels // 2


# The spread of each kind of data, and how to draw it.
KINDS = {
    "independent": (0.8, lambda blobs: blobs.draw([60] * 4)),
    "short bursts": (0.8, lambda blobs: in_bursts(blobs, [4] * 30)),
    "long bursts": (0.8, lambda blobs: in_bursts(blobs, [100, 40, 20] + [10] * 6 + [3] * 12)),
    "two looks": (0.3, with_two_looks),
    "wrong labels": (0.3, with_wrong_labels),
    "a dwarfing class": (0.8, lambda blobs: blobs.draw([600, 30, 30, 30])),
}


def rejected_by_default(kind, seed, cut=0.5):
    """The shares of new known rows and of unknown ones, with the default head and filter."""
    spread, draw = KINDS[kind]
    blobs = Blobs(seed, features=48, spread=spread)
    rows, labels = draw(blobs)
    groups = find_bursts(labels.numpy(), cut, embeddings=rows.numpy())
    pipeline = fitted_pipeline(rows, labels, groups)
    known, unknown = blobs.draw([300] * 8)[0].chunk(2)
    return rejected_share(pipeline, known), rejected_share(pipeline, unknown)


@pytest.mark.parametrize("kind", KINDS)
def test_the_default_keeps_the_rate_both_ways(kind):
    known, unknown = np.mean([rejected_by_default(kind, seed) for seed in range(6)], axis=0)
    assert 0.02 < known < 0.07
    assert unknown > 0.85


@pytest.mark.parametrize("kind", ["short bursts", "long bursts"])
def test_bursts_taken_for_independent_rows_break_the_rate(kind):
    assert rejected_by_default(kind, 0, cut=0)[0] > 0.2


def test_the_stated_range_holds_the_true_rate_and_is_no_wider_than_it_needs():
    # With uniform scores, the true rate is what lies above the threshold.
    generator = torch.Generator().manual_seed(0)
    tables = [calibrated(torch.rand(120, generator=generator)) for _ in range(600)]
    rates = np.array([1 - table.threshold(0.05) for table in tables])
    low, high = rate_range(0.05, 120)
    assert 0.01 < np.mean(rates < low) < 0.045
    assert 0.01 < np.mean(rates > high) < 0.045


def test_two_tables_together_give_the_larger_p_value():
    first, second = calibrated(torch.arange(50.0)), calibrated(torch.arange(30.5, 40))
    queries = torch.arange(-2, 52, 0.25)
    expected = first(queries).maximum(second(queries))
    first.also_hold_for(second, 0.1)
    assert torch.equal(first(queries), expected)
    assert first.independent_examples == 10


def test_a_table_too_small_for_the_rate_only_loosens_the_other():
    many, few = calibrated(torch.arange(999.0)), calibrated(torch.arange(3.0))
    threshold = many.threshold(0.05)
    many.also_hold_for(few, 0.05)
    assert many.lowest_rate == pytest.approx(0.05)
    assert many.threshold(many.lowest_rate) == threshold


@pytest.mark.parametrize("large_class_spread", [0.1, 1.2])
def test_the_rate_holds_when_one_class_dwarfs_the_rest(large_class_spread):
    by_class = []
    for seed in range(5):
        blobs = Blobs(seed, classes=4, spread=[large_class_spread, 0.6, 0.6, 0.6])
        pipeline = fitted_pipeline(*blobs.draw([900, 35, 35, 35]))
        rows, _ = blobs.draw([500] * 4)
        by_class.append([rejected_share(pipeline, part) for part in rows.split(500)])
    rates = np.mean(by_class, axis=0)
    # The rate is spent on whichever mix of classes is the harder one.
    assert 0.025 < max(rates.mean(), np.average(rates, weights=[900, 35, 35, 35])) < 0.06


def test_catch_all_mistakes_count_towards_the_rate():
    blobs = Blobs(classes=3, spread=0.6)
    blobs.centres[2] = blobs.centres[1] + 0.2
    pipeline = fitted_pipeline(*blobs.draw([300] * 3), negatives=True)
    rows, _ = blobs.draw([1000, 1000])
    assert (pipeline.head(rows).catch_all_lead > 0).float().mean() > 0.1
    assert rejected_share(pipeline, rows) < 0.07


def test_too_few_rows_still_reject_at_the_lowest_rate():
    blobs = Blobs()
    pipeline = fitted_pipeline(*blobs.draw([5, 5]), reject_rate=0.01)
    assert pipeline.calibration.lowest_rate == pytest.approx(1 / 11)
    assert rejected_share(pipeline, blobs.draw([0, 0, 30, 30, 30])[0]) > 0.8


def test_the_filter_catches_what_a_confident_head_lets_through():
    blobs = Blobs()
    rows, labels = blobs.draw([60] * 3)
    with_filter = fitted_pipeline(rows, labels, head="softmax", filter="lof")
    without = fitted_pipeline(rows, labels, head="softmax", filter="none")
    ignored_by_head = torch.linalg.svd(without.head.linear.weight).Vh[-1]
    outlier = (2 * blobs.centres[0] + 30 * ignored_by_head)[None]
    assert without(outlier).rejected_by.item() == 0
    assert with_filter(outlier).rejected_by.item() == 1


def test_a_numeric_threshold_decides_by_confidence_until_a_rate_is_given():
    blobs = Blobs(spread=1.0)
    pipeline = fitted_pipeline(*blobs.draw([60] * 3), head="softmax", threshold=0.99)
    rows, _ = blobs.draw([30] * 6)
    fixed, by_rate = pipeline(rows), pipeline(rows, 0.1)
    assert torch.equal(fixed.rejected_by > 0, fixed.confidence < 0.99)
    assert torch.equal(by_rate.rejected_by > 0, by_rate.p_value <= 0.1)
    assert not torch.equal(fixed.rejected_by, by_rate.rejected_by)


@pytest.mark.parametrize("head", ["blend", "knn"])
def test_negatives_that_look_known_do_not_let_unknowns_through(head):
    blobs = Blobs(spread=0.5)
    blobs.centres[2] = blobs.centres[1]
    pipeline = fitted_pipeline(*blobs.draw([200] * 3), negatives=True, head=head)
    assert rejected_share(pipeline, blobs.draw([0, 0, 0] + [50] * 5)[0]) > 0.9


def test_the_rate_is_kept_where_one_fold_is_enough(monkeypatch):
    """With many features, a head tuned on its own rows scores new ones on another scale."""
    monkeypatch.setattr("openset.stages.fitting._ENOUGH_GROUPS", 500)
    blobs = Blobs(classes=150, features=512, spread=3.0)
    pipeline = fitted_pipeline(*blobs.draw([35] * 150), filter="none")
    assert 0.025 < rejected_share(pipeline, blobs.draw([15] * 150)[0]) < 0.075


def test_a_fit_on_embeddings_too_large_to_copy_is_the_same(monkeypatch):
    rows, labels = Blobs().draw([60] * 3)
    usual = fitted_pipeline(rows, labels, calibration={"folds": 2})(rows)
    for name in ("stages.examples.MAX_IN_MEMORY", "runtime.scratch.MAX_IN_MEMORY"):
        monkeypatch.setattr(f"openset.{name}", 1)
    monkeypatch.setattr("openset.stages.heads.linear._MAX_KEPT_VALUES", 1)
    monkeypatch.setattr("openset.stages.heads.linear._MAX_TUNED_ROWS", 30)
    monkeypatch.setattr("openset.vectors.geometry._PART_VALUES", 1)
    monkeypatch.setattr("openset.vectors.geometry.CHUNK", 50)
    large = fitted_pipeline(rows, labels, calibration={"folds": 2})(rows)
    torch.testing.assert_close(large.score, usual.score, atol=0.02, rtol=0)


def test_negatives_raise_the_score_of_what_only_leans_their_way():
    blobs = Blobs(classes=4, spread=0.8)
    rows, labels = blobs.draw([200, 200, 200, 60])
    pipeline = fitted_pipeline(rows, labels, negatives=True, filter="none")
    knowns, _ = blobs.draw([1500] * 3)
    leaning = torch.lerp(knowns, blobs.draw([0, 0, 0, 4500])[0], 0.3)
    assert rejected_share(pipeline, knowns) == pytest.approx(0.05, abs=0.025)
    caught = rejected_share(pipeline, leaning)

    with patch.object(negatives, "TUNED", negatives.LeadTuning(weight=0)):
        without = fitted_pipeline(rows, labels, negatives=True, filter="none")
    assert caught > rejected_share(without, leaning) + 0.1
