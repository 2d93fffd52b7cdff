"""`audit` beside cleanlab, and the verdict: python scripts/benchmark_trust.py ROOT PART...

It needs the benchmark extra.
"""

import csv
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from benchmark_data import images, known_classes, print_means, run_parts
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from made_images import first_images
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import normalize

import openset
from openset.auditing.collecting import collect
from openset.planning.settling import settle_config
from openset.stages.leaving_out import LeavingOut

DRAWS = 3
WRONG_SHARE = 0.05
# cleanlab leaves the classifier to its user: whether rows get unit length, and then C.
CLASSIFIERS = (False, 1), (True, 10)


def data_sets(root: Path) -> Iterator[tuple[str, Path]]:
    yield from ((name, root / name) for name in ("grocery", "signs", "eth80"))
    yield "cifar10", first_images(root, "cifar10", {"train": 200, "test": 100})


def cleanlab_figures(embeddings: Any, labels: Any, is_wrong: Any) -> dict[str, float]:
    """The best of each figure, over two classifiers and two ways to rank."""
    precisions, f1s = [], []
    for is_unit, strength in CLASSIFIERS:
        rows = normalize(embeddings) if is_unit else embeddings
        classifier = LogisticRegression(C=strength, max_iter=300)
        chances = cross_val_predict(classifier, rows, labels, cv=5, method="predict_proba")
        f1s.append(f1_score(is_wrong, find_label_issues(labels, chances, n_jobs=1)))
        for method in ("self_confidence", "normalized_margin"):
            quality = get_label_quality_scores(labels, chances, method=method)
            precisions.append(average_precision_score(is_wrong, -quality))
    return {"average precision": max(precisions), "F1": max(f1s)}


def audit_with_wrong_labels(name: str, data: Path, *, look_alike: bool) -> None:
    found = collect(data / "train", settle_config([], None, None))
    files, embeddings = [str(one.sample.name) for one in found.checked], found.embeddings.numpy()
    classes, truth = np.unique([one.sample.label for one in found.checked], return_inverse=True)
    means = np.stack([normalize(embeddings[truth == c]).mean(0) for c in range(len(classes))])
    means = normalize(means - means.mean(0))
    nearest, results = (means @ means.T - 2 * np.eye(len(classes))).argmax(1), []
    for seed in range(DRAWS):
        rng, labels = np.random.default_rng(seed), truth.copy()
        rows = rng.permutation(len(truth))[: int(WRONG_SHARE * len(truth))]
        at_random = (truth[rows] + rng.integers(1, len(classes), len(rows))) % len(classes)
        labels[rows] = nearest[truth[rows]] if look_alike else at_random
        with tempfile.TemporaryDirectory() as folder:
            with (listed := Path(folder) / "list.csv").open("w", newline="") as out:
                csv.writer(out).writerows(
                    [("path", "label"), *zip(files, classes[labels], strict=True)]
                )
            result = openset.audit(listed)
        flagged = {one.input for one in result.issues if one.issue == "wrong-label"}
        doubts, is_wrong = [result.label_doubts.get(file, 0) for file in files], labels != truth
        ours = {
            "average precision": average_precision_score(is_wrong, doubts),
            "F1": f1_score(is_wrong, [file in flagged for file in files]),
        }
        title = f"{name}, {'look-alike' if look_alike else 'random'}"
        results.append({title: ours, "cleanlab": cleanlab_figures(embeddings, labels, is_wrong)})
    print_means(results)


def audit(root: Path) -> None:
    for name, data in data_sets(root):
        if name != "eth80":
            audit_with_wrong_labels(name, data, look_alike=False)
    audit_with_wrong_labels("grocery", root / "grocery", look_alike=True)


def clean(root: Path) -> None:
    for name, data in data_sets(root):
        result = openset.audit(data)
        print(name, f"{len(result.issues) / len(images(data / 'train')):.2%}", result, sep="\n")


def verdict(root: Path) -> None:
    for name, data in data_sets(root):
        results, lists = [], known_classes(name)
        for seed, known in enumerate(lists[-3:] if name == "cifar10" else lists[:3]):
            model = openset.train(data, known=known, seed=seed)
            outlook, metrics = openset.info(model)["verdict"], openset.evaluate(model, data).metrics
            figures = dict(zip(("from", "to"), outlook["catch_range"], strict=True))
            figures |= {"estimate": outlook["catch"], "caught": metrics["unknown_rejected"]}
            figures |= {
                "expected accuracy": outlook["accuracy"],
                "accuracy": metrics["closed_accuracy"],
            }
            results.append({name: figures})
        print_means(results)


def verdict_time(root: Path) -> None:
    """In a first run on the first split, without Python's start."""
    for name, data in data_sets(root):
        with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, OPENSET_CACHE=cache):
            start = time.perf_counter()
            model = openset.train(data, known=known_classes(name)[0])
            whole = time.perf_counter() - start
        start = time.perf_counter()
        rounds = LeavingOut(model.task, model.stored, model.classes)
        rounds.play(model.pipeline.cpu(), model.stored, model.classes)
        part = time.perf_counter() - start
        print(f"{name}: {part:.1f} s of {whole:.1f} s, adding {part / (whole - part):.0%}")


if __name__ == "__main__":
    run_parts(
        __doc__, {"audit": audit, "clean": clean, "verdict": verdict, "verdict-time": verdict_time}
    )
