"""Each head against a slow and obvious version of its mathematics."""

import math

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from scipy.spatial.distance import cdist, cosine
from scipy.special import expit, logsumexp, softmax
from scipy.stats import weibull_min
from sklearn.covariance import ledoit_wolf
from sklearn.linear_model import LogisticRegression
from support import Blobs, fitted_pipeline, new_pipeline, rejected_share

from openset.vectors.space import whitening

BLOBS = Blobs(spread=0.9)
ROWS, LABELS = BLOBS.draw([80] * 4)
QUERIES, _ = BLOBS.draw([15] * 8)


def fitted(head, **settings):
    """The head, and its logits on the training rows and on the queries."""
    settings[head] = {"penalty": 0.02, **settings.get(head, {})}
    head = fitted_pipeline(ROWS, LABELS, head=head, **settings).head
    return head, head.linear(ROWS).double().numpy(), head.linear(QUERIES).double().numpy()


def test_the_linear_layer_is_a_balanced_logistic_regression():
    rows, labels = Blobs(spread=1.2).draw([100, 30, 10])
    head = new_pipeline(16, 3, head="softmax", softmax={"penalty": 0.003}).head
    head.fit(rows, labels)
    weights = (1 / 3 / labels.bincount()[labels]).numpy()
    variance = weights @ np.square(rows.numpy() - weights @ rows.numpy()).sum(1)
    reference = LogisticRegression(C=3 / (2 * 0.003 * variance), tol=1e-9, max_iter=1000)
    reference.fit(rows.double(), labels, sample_weight=weights)
    probabilities = head(rows).probabilities.detach()
    np.testing.assert_allclose(probabilities, reference.predict_proba(rows.double()), atol=5e-3)


def test_published_softmax_thresholds_the_largest_probability():
    head, _, logits = fitted("softmax", threshold="published")
    largest = softmax(logits, axis=1).max(1)
    output = head(QUERIES)
    assert output.rejected.tolist() == (largest < 0.9).tolist()
    np.testing.assert_allclose(output.score, np.log((1 - largest) / largest), atol=1e-4)


def test_softmax_still_ranks_where_the_probability_rounds_to_one():
    head, _, _ = fitted("softmax")
    output = head(BLOBS.centres[0] * torch.tensor([[20.0], [30.0], [40.0]]))
    assert (output.probabilities.amax(1) == 1).all()
    assert (output.score.diff() < 0).all()


@pytest.mark.parametrize("distance", ["eucos", "euclidean", "cosine"])
def test_published_openmax_step_by_step(distance):
    options = {"alpha": 3, "distance": distance}
    head, training, logits = fitted("openmax", threshold="published", openmax=options)

    def measure(v, mean):
        euclidean, angular = np.linalg.norm(v - mean), cosine(v, mean)
        return {"eucos": euclidean / 200 + angular, "euclidean": euclidean, "cosine": angular}[
            distance
        ]

    classes = []
    for label in range(4):
        correct = training[(LABELS.numpy() == label) & (training.argmax(1) == label)]
        tail = np.sort([measure(v, correct.mean(0)) for v in correct])[-20:]
        # The Weibull's likelihood equation, solved in logs: after the shift, powers overflow.
        shifted = np.log1p((tail - tail[0]) / 10_000)
        shape = brentq(
            lambda k, x=shifted: softmax(k * x) @ x - x.mean() - 1 / k, 1, 1e9, xtol=1e-3
        )
        scale = 10_000 * math.exp((logsumexp(shape * shifted) - math.log(20)) / shape)
        classes.append((correct.mean(0), weibull_min(shape, loc=tail[0] - 10_000, scale=scale)))

    expected = []
    for v in logits:
        revised, unknown = v.copy(), 0.0
        for rank, label in enumerate(np.argsort(-v)[:3], start=1):
            mean, weibull = classes[label]
            with np.errstate(over="ignore"):
                revised[label] *= 1 - (3 + 1 - rank) / 3 * weibull.cdf(measure(v, mean))
            unknown += v[label] - revised[label]
        expected.append(softmax([*revised, unknown]))
    expected = np.array(expected)

    output = head(QUERIES)
    rejected = (expected.argmax(1) == 4) | (expected.max(1) < 0.5)
    np.testing.assert_allclose(output.probabilities, expected[:, :4], atol=3e-3)
    assert output.rejected.tolist() == rejected.tolist()
    assert 0 < rejected.mean() < 1


def test_calibrated_openmax_ignores_a_constant_added_to_the_logits():
    head, _, _ = fitted("openmax")
    before = head(QUERIES).score
    head.linear.bias += 7
    torch.testing.assert_close(head(QUERIES).score, before, atol=1e-3, rtol=1e-3)


def test_published_doc_step_by_step():
    head, training, logits = fitted("doc", threshold="published", doc={"penalty": 1e-3})
    thresholds = []
    for label in range(4):
        own = expit(training[LABELS.numpy() == label, label])
        thresholds.append(max(0.5, 1 - 3 * np.concatenate([own, 2 - own]).std()))
    expected = [all(expit(v) < thresholds) for v in logits]
    assert max(thresholds) > 0.5
    assert head(QUERIES).rejected.tolist() == expected
    assert 0 < np.mean(expected) < 1


def test_the_doc_loss_sums_binary_cross_entropy():
    head, _, _ = fitted("doc")
    logits = head.linear(ROWS)
    targets = torch.nn.functional.one_hot(LABELS).float()
    expected = torch.nn.BCEWithLogitsLoss(reduction="none")(logits, targets).sum(1)
    torch.testing.assert_close(head.loss(logits, LABELS), expected)


def test_calibrated_doc_takes_sigma_from_held_out_rows():
    rows, labels = Blobs(features=64, spread=2.0).draw([20] * 4)
    published = fitted_pipeline(rows, labels, head="doc", threshold="published").head
    calibrated = fitted_pipeline(rows, labels, head="doc").head
    assert (calibrated.sigma > 3 * published.sigma).all()


def test_whitening_inverts_the_ledoit_wolf_covariance():
    residuals = BLOBS.noise(40) * torch.linspace(0.2, 3, 16)
    covariance, _ = ledoit_wolf(residuals.double().numpy(), assume_centered=True)
    matrix = whitening(residuals).double().numpy()
    np.testing.assert_allclose(matrix.T @ covariance @ matrix, np.eye(16), atol=1e-4)


def test_blend_names_the_class_by_whitened_cosine():
    head, _, _ = fitted("blend")
    rows, queries = (torch.nn.functional.normalize(x).double().numpy() for x in (ROWS, QUERIES))
    means = np.stack([rows[LABELS.numpy() == label].mean(0) for label in range(4)])
    covariance, _ = ledoit_wolf(rows - means[LABELS], assume_centered=True)
    whiten = np.linalg.cholesky(np.linalg.inv(covariance))
    queries, means = ((x - means.mean(0)) @ whiten for x in (queries, means))
    expected = [np.argmin([cosine(query, mean) for mean in means]) for query in queries]
    assert head(QUERIES).probabilities.argmax(1).tolist() == expected


ANGLE_ALONE = {"logit_weight": 0, "reach_weight": 0, "distance_weight": 0, "angle_weight": 1}


def test_blend_measures_each_angle_against_its_class_s_held_out_angles():
    head, _, _ = fitted("blend", blend=ANGLE_ALONE)
    held_out, labels = BLOBS.draw([30, 10, 2, 0])
    labels[:3] = 1
    head.tune(head.observe(held_out, labels), labels)

    def angles(embeddings):
        whitened = (torch.nn.functional.normalize(embeddings) - head.centre) @ head.whiten
        return np.arccos(1 - cdist(whitened, head.means @ head.basis.T, "cosine"))

    labels = labels.numpy()
    own = angles(held_out)[np.arange(len(labels)), labels]
    right = angles(held_out).argmin(1) == labels
    borrowed = [own[right].mean()] * 4
    radius = np.array([np.mean([*own[right & (labels == c)], *borrowed]) for c in range(4)])
    radius = radius.clip(max=np.quantile(radius, 0.85))
    usual = own / radius[labels]
    expected = ((angles(QUERIES) / radius).min(1) - usual.mean()) / usual.std()
    np.testing.assert_allclose(head(QUERIES).score, expected, atol=1e-3)


def test_blend_catches_a_look_alike_of_a_tight_class_beside_loose_ones():
    blobs = Blobs(classes=4, features=32, spread=[0.15, 0.8, 0.8, 0.15])
    blobs.centres[3] = blobs.centres[0] + 0.4 * blobs.noise(1)[0]
    rows, labels = blobs.draw([100] * 3)
    look_alikes, _ = blobs.draw([0, 0, 0, 200])
    default, without = (
        rejected_share(fitted_pipeline(rows, labels, filter="none", blend=weights), look_alikes)
        for weights in ({}, {"angle_weight": 0})
    )
    assert default > 0.9
    assert without < 0.2


@pytest.mark.parametrize("features", [16, 256])
def test_the_solve_ends_where_the_gradient_vanishes(features):
    rows, labels = Blobs(features=features, spread=features**0.5 / 2).draw([40, 80, 120])
    head, weights = new_pipeline(features, 3).head, 1 / (3 * labels.bincount()[labels])
    head.solve(rows := rows + 5, labels)
    centred = rows - weights @ rows
    # The penalty is on the weights for centred rows of unit length.
    squares = head.linear.weight.square().sum() * (weights @ centred.square().sum(1))
    loss = weights @ head.loss(head.linear(rows), labels) + head.options.penalty * squares / 3
    loss.backward()
    assert max(parameter.grad.abs().max() for parameter in head.linear.parameters()) < 2e-3


def test_the_largest_logit_and_the_energy():
    head, _, logits = fitted("maxlogit")
    np.testing.assert_allclose(head(QUERIES).score, -logits.max(1), atol=1e-5)
    head, _, logits = fitted("energy", energy={"temperature": 2})
    np.testing.assert_allclose(head(QUERIES).score, -2 * logsumexp(logits / 2, axis=1), atol=1e-5)


@pytest.mark.parametrize("step", [1, 8])
def test_mahalanobis_shrinks_the_covariance_only_of_few_rows(step):
    mixing = torch.eye(16) + 0.15 * Blobs(seed=1).noise(16)
    rows, labels, queries = ROWS[::step] @ mixing, LABELS[::step].numpy(), QUERIES @ mixing
    head = fitted_pipeline(rows, LABELS[::step], head="mahalanobis").head
    means = np.stack([rows[labels == label].double().mean(0) for label in range(4)])
    residuals = rows.double().numpy() - means[labels]
    covariance = np.cov(residuals.T, bias=True) if step == 1 else ledoit_wolf(residuals)[0]
    expected = cdist(queries, means, "mahalanobis", VI=np.linalg.inv(covariance))
    np.testing.assert_allclose(head(queries).score, expected.min(1), rtol=5e-3)
    assert (head(queries).probabilities.argmax(1).numpy() == expected.argmin(1)).all()
