"""The classic heads against scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from support import Blobs, fitted_pipeline

from openset.config.merging import make_config
from openset.stages.heads.base import build_head
from openset.stages.stage import Task


def table_head(name, n_features, n_classes, **options):
    return build_head(
        make_config({"head": name, name: options}), Task(n_features, n_classes, length_matters=True)
    )


@pytest.mark.parametrize("counts", [[60, 25], [60, 30, 45, 12]])
@pytest.mark.parametrize(
    ("name", "options", "reference"),
    [
        *(
            ("knn", {"k": k, "metric": m}, KNeighborsClassifier(k, metric=m))
            for k in (1, 6)
            for m in ("euclidean", "manhattan", "cosine")
        ),
        (
            "tree",
            {"depth": 3},
            DecisionTreeClassifier(max_depth=3, class_weight="balanced", random_state=0),
        ),
        (
            "tree",
            {"depth": 30, "pruning": 0.02},
            DecisionTreeClassifier(ccp_alpha=0.02, class_weight="balanced", random_state=0),
        ),
        (
            "svm",
            {"kernel": "linear", "c": 0.5},
            SVC(kernel="linear", C=0.5, class_weight="balanced"),
        ),
        ("svm", {"c": 10, "gamma": 0.3}, SVC(C=10, gamma=0.3, class_weight="balanced")),
    ],
    ids=str,
)
def test_it_predicts_as_scikit_learn_does(name, options, reference, counts):
    blobs = Blobs(features=4, spread=1.0)
    (rows, labels), (queries, _) = blobs.draw(counts), blobs.draw([40] * 8)
    head = table_head(name, 4, len(counts), **options)
    head.fit(rows, labels)
    reference.fit(rows.numpy(), labels.numpy())
    if name == "svm":
        # Its solver stops at a tolerance, so a query on a boundary may fall either way.
        decisions = reference.set_params(decision_function_shape="ovo").decision_function(queries)
        queries = queries[np.abs(decisions).reshape(len(queries), -1).min(1) > 0.01]
    probabilities = head(queries).probabilities
    assert probabilities.argmax(1).tolist() == reference.predict(queries.numpy()).tolist()
    if name != "svm":
        np.testing.assert_allclose(
            probabilities, reference.predict_proba(queries.numpy()), atol=1e-6
        )


@pytest.mark.parametrize("name", ["knn", "tree", "svm"])
def test_the_score_grows_with_the_distance_from_the_data(name):
    rows, labels = Blobs(features=4).draw([30] * 3)
    head = table_head(name, 4, 3)
    head.fit(rows, labels)
    near, far, further = (head(rows * scale + 0.01).score for scale in (1, 10, 100))
    assert near.max() < far.min()
    assert (far < further).all()


def chessboard(rows, squares, noise):
    generator = torch.Generator().manual_seed(0)
    points = torch.rand(rows, 2, generator=generator)
    flipped = torch.rand(rows, generator=generator) < noise
    return points, ((points * squares).long().sum(1) + flipped) % 2


@pytest.mark.parametrize(
    ("name", "grows_with_detail"), [("knn", False), ("tree", True), ("svm", True)]
)
def test_cross_validation_suits_the_setting_to_the_data(name, grows_with_detail):
    chosen = []
    for points, labels in (chessboard(500, torch.tensor([2, 0]), 0.2), chessboard(500, 4, 0)):
        head = table_head(name, 2, 2)
        head.choose(points, labels, torch.arange(500))
        settings, _, validation = head.curve.T
        assert head.setting == settings[validation.argmax()]
        chosen.append(head.setting)
    assert chosen[0] != chosen[1]
    assert (chosen[1] > chosen[0]) == grows_with_detail


def test_a_given_setting_stands():
    assert fitted_pipeline(*Blobs().draw([30] * 3), head="knn", knn={"k": 4}).head.setting == 4
