"""Feature tables: python scripts/benchmark_tables.py ROOT penguins"""

import csv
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


if __name__ == "__main__":
    run_parts(__doc__, {"penguins": penguins})
