"""Does the audit find wrong labels, and does the verdict foretell the catch?"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import normalize

import openset
from benchmarks.shared.data import Setup, percent
from benchmarks.shared.figures import Row
from benchmarks.shared.internals import embed, observe


def cleanlab_figures(embeddings: Any, labels: Any, is_wrong: Any) -> dict[str, float]:
    precisions, f1s = [], []
    # cleanlab leaves the classifier to its user.
    for rows, strength in ((embeddings, 1), (normalize(embeddings), 10)):
        classifier = LogisticRegression(C=strength, max_iter=300)
        chances = cross_val_predict(classifier, rows, labels, cv=5, method="predict_proba")
        f1s.append(f1_score(is_wrong, find_label_issues(labels, chances, n_jobs=1)))
        for method in ("self_confidence", "normalized_margin"):
            quality = get_label_quality_scores(labels, chances, method=method)
            precisions.append(average_precision_score(is_wrong, -quality))
    return {"cleanlab's average precision": max(precisions), "cleanlab's F1": max(f1s)}


def audit(setup: Setup) -> Iterator[Row]:
    """5% of the training labels are changed, to a random class or to the class with the nearest
    mean. cleanlab 2.9.0 gets the same embeddings, and its figures are the best over two logistic
    regressions and two rankings. Each figure is the mean of three draws."""
    cases = [(data, "Random") for data in ("Signs", "CIFAR-10", "Grocery")]
    for data, kind in [*cases, ("Grocery", "Nearest class")]:
        split = setup.splits(data)[0]
        files = split.files("train")
        embeddings = embed(split.train(), files)
        classes, truth = np.unique([file.parent.name for file in files], return_inverse=True)
        means = np.stack([normalize(embeddings[truth == c]).mean(0) for c in range(len(classes))])
        means = normalize(means - means.mean(0))
        nearest = (means @ means.T - 2 * np.eye(len(classes))).argmax(1)
        for seed in setup.seeds(3):
            rng, labels = np.random.default_rng(seed), truth.copy()
            rows = rng.permutation(len(truth))[: len(truth) // 20]
            at_random = (truth[rows] + rng.integers(1, len(classes), len(rows))) % len(classes)
            labels[rows] = at_random if kind == "Random" else nearest[truth[rows]]
            result, is_wrong = openset.audit((files, classes[labels])), labels != truth
            flagged = {one.input for one in result.issues if one.issue == "wrong-label"}
            doubts = [result.label_doubts.get(str(file), 0) for file in files]
            shares = {
                "Average precision": average_precision_score(is_wrong, doubts),
                "F1": f1_score(is_wrong, [str(file) in flagged for file in files]),
                **cleanlab_figures(embeddings, labels, is_wrong),
            }
            yield {"Data": data, "Wrong labels": kind, **percent(shares)}


def verdict(setup: Setup) -> Iterator[Row]:
    """Training estimates the share of the unknown inputs that it will catch, and the share of the
    unknown classes that it will mostly catch. Each estimate stands beside the share on the unknown
    test images. Each figure is the mean of five splits."""
    for data in ("Grocery", "Signs", "ETH-80", "CIFAR-10"):
        for split in setup.splits(data):
            model = split.train()
            stated = openset.info(model)["verdict"]
            by_class = [
                np.mean([p.prediction.status == "unknown" for p in observe(model, files)])
                for files in (split.files("test", [name]) for name in split.unknown)
            ]
            shares = {
                "Inputs, estimated": stated["catch"],
                "Inputs, measured": np.mean(by_class),
                "Classes, estimated": 1
                - len(stated["mostly_missed"]) / len(stated["catch_by_class"]),
                "Classes, measured": np.mean(np.array(by_class) > 0.5),
            }
            yield {"Data": data, **percent(shares)}
