"""Feature tables: python scripts/benchmark_tables.py ROOT PART"""

import csv
import time
from pathlib import Path

import numpy as np
from benchmark_data import print_means, run_parts
from sklearn.model_selection import StratifiedKFold

import openset

BILL = ["bill_length_mm", "bill_depth_mm"]
BODY = [*BILL, "flipper_length_mm", "body_mass_g"]


def penguins(root: Path) -> None:
    path = root / "penguins.csv"
    with path.open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row[BILL[0]] not in ("", "NA")]
    x = np.array([[float(row[name]) for name in BILL] for row in rows])
    y = np.array([row["species"] for row in rows])

    folds = []
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(x, y):
        figures = {}
        for head in ("knn", "tree", "svm", "softmax"):
            predictions = openset.train((x[train], y[train]), head=head).predict(x[test])
            figures[head] = {"accuracy": np.mean([p.nearest for p in predictions] == y[test])}
        folds.append(figures)
    print_means(folds)

    seeds = []
    for seed in range(5):
        model = openset.train(
            path, label="species", features=BODY, known=["Adelie", "Chinstrap"], seed=seed
        )
        metrics = openset.evaluate(model, path).metrics
        seeds.append(
            {"Gentoo held out": {k: metrics[k] for k in ("unknown_rejected", "known_rejected")}}
        )
    print_means(seeds)


def few_rows(root: Path) -> None:
    """Made rows of 30 columns, with five to a class."""
    for n_classes in (4, 8):
        rejected = []
        for seed in range(100):
            rng = np.random.default_rng(seed)
            centres, labels = rng.normal(0, 0.5, (n_classes, 30)), np.arange(n_classes).repeat(5)
            rows, later = (rng.normal(centres[y]) for y in (labels, labels.repeat(20)))
            predictions = openset.train((rows, labels)).predict(later)
            rejected += [p.status == "unknown" for p in predictions]
        print(f"| {n_classes} classes | {np.mean(rejected):.3f} |", flush=True)


def many_rows(root: Path) -> None:
    """Made rows of 20 columns, in five classes. The first run only loads the libraries."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(5, 20))
    for count in (100, 10_000, 100_000):
        labels, later = rng.integers(5, size=count), rng.integers(5, size=5000)
        start = time.perf_counter()
        model = openset.train((rng.normal(centres[labels]), labels))
        seconds = time.perf_counter() - start
        rejected = np.mean(
            [p.status == "unknown" for p in model.predict(rng.normal(centres[later]))]
        )
        print(f"| {count} rows | {seconds:.1f} s | {rejected:.3f} |", flush=True)


if __name__ == "__main__":
    run_parts(__doc__, {"penguins": penguins, "few-rows": few_rows, "many-rows": many_rows})
