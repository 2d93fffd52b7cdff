"""What every head and every filter must do. A new one joins by being in its name table."""

import io

import pytest
import torch
from sklearn.metrics import roc_auc_score
from support import Blobs, fitted_pipeline, new_pipeline

from openset.config.methods import FILTERS, HEADS
from openset.config.schema import heads_with_published_rule
from openset.errors import NotFittedError, OpenSetError

METHODS = [
    *({"head": name, "filter": "none"} for name in HEADS.names),
    *({"head": name, "threshold": "published"} for name in heads_with_published_rule()),
    *({"head": "softmax", "filter": name} for name in FILTERS.names if name != "none"),
]
pytestmark = pytest.mark.parametrize("method", METHODS, ids=lambda m: "-".join(m.values()))


def stage_of(pipeline):
    return pipeline.filter or pipeline.head


def fit(stage, rows, labels):
    stage.fit(*((rows, labels) if hasattr(stage, "tune") else (rows,)))
    return stage


@torch.no_grad()
def score(stage, rows):
    output = stage(rows)
    return getattr(output, "score", output)


@pytest.fixture
def blobs():
    return Blobs()


@pytest.fixture
def stage(method, blobs):
    return fit(stage_of(new_pipeline(16, 4, **method)), *blobs.draw([40] * 4))


def test_unknown_classes_score_higher(stage, blobs):
    rows, labels = blobs.draw([40] * 8)
    assert roc_auc_score(labels >= 4, score(stage, rows)) > 0.85


def test_known_classes_are_named(method, blobs):
    pipeline = fitted_pipeline(*blobs.draw([40] * 4), **method)
    rows, labels = blobs.draw([40] * 4)
    verdicts = pipeline(rows)
    assert (verdicts.nearest == labels).float().mean() > 0.9
    assert ((verdicts.confidence >= 0) & (verdicts.confidence <= 1)).all()


def test_a_row_scores_the_same_alone_and_in_any_batch(stage, blobs):
    rows, _ = blobs.draw([4] * 8)
    together = score(stage, rows)
    alone = torch.cat([score(stage, row[None]) for row in rows])
    among_outliers = score(stage, torch.cat([rows.flip(0), 1000 * rows]))[: len(rows)].flip(0)
    torch.testing.assert_close(alone, together, atol=2e-3, rtol=1e-3)
    torch.testing.assert_close(among_outliers, together, atol=2e-3, rtol=1e-3)


def test_it_loads_into_a_fresh_instance(method, stage, blobs):
    file = io.BytesIO()
    torch.save(stage.state_dict(), file)
    file.seek(0)
    fresh = stage_of(new_pipeline(16, 4, **method))
    fresh.load_state_dict(torch.load(file, weights_only=True))
    rows, _ = blobs.draw([4] * 8)
    assert torch.equal(score(fresh, rows), score(stage, rows))


def test_a_refit_forgets_the_first_fit(method, stage):
    rows, labels = Blobs(seed=1).draw([13] * 4)
    fresh = fit(stage_of(new_pipeline(16, 4, **method)), rows, labels)
    torch.testing.assert_close(
        score(fit(stage, rows, labels), rows + 0.3), score(fresh, rows + 0.3)
    )


def test_fitting_leaves_its_input_alone(stage, blobs):
    rows, labels = blobs.draw([10] * 4)
    before = rows.clone()
    fit(stage, rows, labels)
    assert torch.equal(rows, before)


def test_use_before_fit_is_an_error(method):
    with pytest.raises(NotFittedError):
        stage_of(new_pipeline(16, 4, **method))(torch.zeros(1, 16))


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_broken_row_is_never_known_and_harms_no_other(method, blobs, value):
    pipeline = fitted_pipeline(*blobs.draw([20] * 4), **method)
    rows, _ = blobs.draw([2] * 4)
    before = pipeline(rows)
    rows[0, 3] = value
    after = pipeline(rows)
    assert after.rejected_by[0] > 0
    assert after.score[0] == torch.inf
    torch.testing.assert_close(after.score[1:], before.score[1:])


def test_fitting_on_nan_is_refused(method, blobs):
    rows, labels = blobs.draw([20] * 4)
    rows[5, 5] = torch.nan
    with pytest.raises(OpenSetError, match="NaN"):
        fitted_pipeline(rows, labels, **method)


@pytest.mark.parametrize("counts", [[30, 2, 1], [2, 2], [2, 1]])
def test_tiny_classes_give_finite_scores(method, blobs, counts):
    pipeline = fitted_pipeline(*blobs.draw(counts), **method)
    verdicts = pipeline(blobs.draw([5] * 8)[0])
    assert verdicts.score.isfinite().all()
    assert verdicts.confidence.isfinite().all()


def test_repeated_rows_give_finite_scores(method, blobs):
    rows, labels = blobs.draw([1] * 4)
    pipeline = fitted_pipeline(rows.repeat(30, 1), labels.repeat(30), **method)
    assert pipeline(blobs.draw([5] * 8)[0]).score.isfinite().all()


def test_the_catch_all_takes_negatives_and_is_never_a_label(method, blobs):
    pipeline = fitted_pipeline(*blobs.draw([40, 40, 40, 15]), negatives=True, **method)
    verdicts = pipeline(blobs.draw([0, 0, 0, 50])[0])
    assert (verdicts.rejected_by == 3).float().mean() > 0.9
    assert verdicts.nearest.max() < 3


def test_it_gets_its_own_section_of_the_config(method):
    pipeline = new_pipeline(16, 4, **method)
    name = pipeline.config.filter if pipeline.filter else pipeline.config.head
    section = getattr(pipeline.config, name, None)
    assert section is None or stage_of(pipeline).options is section


def test_a_verdict_waits_for_no_value_from_the_device(method, blobs):
    """A meta tensor has no values, so whatever would wait for a GPU fails on it."""
    rows, labels = blobs.draw([10] * 3)
    pipeline = fitted_pipeline(rows, labels, negatives=True, calibration={"folds": 2}, **method)
    pipeline.to("meta")
    assert pipeline.decide(pipeline.scores(rows.to("meta"))).p_value.shape == (30,)
