import json

import pytest
import torch
from sklearn import metrics as reference

from openset.metrics.figures import compute_metrics
from openset.stages.pipeline import Verdicts


def case(truth, scale=1.0):
    generator = torch.Generator().manual_seed(0)
    # Rounded to make ties, and far outside [0, 1].
    score = ((torch.randn(len(truth), generator=generator) + (truth < 0)) * 3).round()
    wrong = torch.rand(len(truth), generator=generator) < 0.2
    nearest = torch.where(wrong, (truth + 1) % 3, truth.clamp_min(0))
    verdicts = Verdicts(nearest, score, 100 + score * scale, score, 2 * (score > 2))
    return verdicts, compute_metrics(verdicts, truth, ["a", "b", "c"])


TRUTH = torch.arange(400) % 4 - 1


@pytest.mark.parametrize("scale", [1, 1000])
def test_against_scikit_learn(scale):
    verdicts, metrics = case(TRUTH, scale)
    unknown = TRUTH < 0
    truth, predicted = TRUTH % 4, verdicts.nearest.masked_fill(verdicts.rejected_by > 0, 3)
    accepted_unknown, accepted_known, _ = reference.roc_curve(
        ~unknown, -verdicts.score, drop_intermediate=False
    )
    expected = {
        "auroc": reference.roc_auc_score(unknown, verdicts.score),
        "aupr": reference.average_precision_score(unknown, verdicts.score),
        "fpr95": accepted_unknown[accepted_known >= 0.95][0],
        "macro_f1": reference.f1_score(truth, predicted, average="macro"),
        "closed_accuracy": reference.accuracy_score(TRUTH[~unknown], verdicts.nearest[~unknown]),
        "unknown_rejected": reference.recall_score(unknown, predicted == 3),
        "known_rejected": 1 - reference.recall_score(~unknown, predicted != 3),
        "n_known": 300,
        "n_unknown": 100,
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-6)
    assert metrics["confusion"]["matrix"] == reference.confusion_matrix(truth, predicted).tolist()
    precision = reference.precision_score(truth, predicted, average=None)
    assert [c["precision"] for c in metrics["per_class"].values()] == pytest.approx(precision)


def test_oscr_is_the_share_of_pairs_rightly_named_and_ordered():
    verdicts, metrics = case(TRUTH)
    known, unknown = verdicts.score[TRUTH >= 0, None], verdicts.score[TRUTH < 0]
    named = (verdicts.nearest == TRUTH)[TRUTH >= 0, None]
    pairs = named * ((known < unknown) + 0.5 * (known == unknown))
    assert metrics["oscr"] == pytest.approx(float(pairs.mean()), abs=1e-6)


def test_what_is_undefined_is_null():
    _, only_known = case(torch.tensor([0, 2] * 20))
    _, only_unknown = case(torch.full((20,), -1))
    for name in ("auroc", "oscr", "aupr", "fpr95"):
        assert only_known[name] is only_unknown[name] is None
    assert only_known["unknown_rejected"] is only_known["per_class"]["b"]["recall"] is None
    assert only_unknown["closed_accuracy"] is only_unknown["known_rejected"] is None
    json.dumps([only_known, only_unknown], allow_nan=False)
