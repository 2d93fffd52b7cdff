"""Finding new classes among the rejects, and adding classes from their descriptions."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score, recall_score
from sklearn.metrics.cluster import contingency_matrix

import openset
from benchmarks.shared.data import Setup, Split, percent
from benchmarks.shared.figures import Row


def discovery(setup: Setup) -> Iterator[Row]:
    """`discover` clusters all test images of the unknown classes, and the clusters are compared
    with the true classes. The images in no cluster count as one more cluster, except in the number
    found. The CIFAR-100 model trains on 40 images a class. Each figure is the mean of three
    splits."""
    for data, per_class in (("Grocery", None), ("CIFAR-100", 40)):
        for split in setup.splits(data)[:3]:
            files = split.files("test", split.unknown)
            found = openset.discover(split.train(max_per_class=per_class), files, everything=True)
            truth = [file.parent.name for file in files]
            clusters = [cluster or "" for _, cluster in found.assignments]
            table = contingency_matrix(truth, clusters)
            shares = {
                "NMI": normalized_mutual_info_score(truth, clusters),
                "ARI": adjusted_rand_score(truth, clusters),
                "Accuracy": table[linear_sum_assignment(table, maximize=True)].sum() / len(truth),
            }
            counts = {"Clusters found": len(found.groups), "True classes": len(split.unknown)}
            yield {"Data": data, **percent(shares), **counts}


def descriptions(setup: Setup) -> Iterator[Row]:
    """A model trains on 65 Grocery products, and learns the other 16 from the product texts in
    `descriptions.csv` with the default generator, `ridge`. An accuracy is the mean over classes,
    with all 81 classes to choose from. In a second run only 8 of the 16 are described, and the
    catch is that of the other 8. Each figure is the mean of three splits."""
    for title, settings in (("The default", {}), ("`siglip2`", {"backbone": "siglip2"})):
        for split in setup.splits("Grocery", suffix="-zero-shot"):
            old, left_out = split.train(None, **settings), split.unknown[::2]
            before, after, halfway = (
                Outcomes(model, split)
                for model in (old, described(old, split, []), described(old, split, left_out))
            )
            shares = {
                "Seen classes' accuracy, before": before.accuracy(split.known),
                "Seen classes' accuracy, after": after.accuracy(split.known),
                "Described classes' accuracy": after.accuracy(split.unknown),
                "Described classes rejected": after.rejected(split.unknown),
                "Unknowns caught, before": before.rejected(left_out),
                "Unknowns caught, after": halfway.rejected(left_out),
            }
            yield {"Backbone": title, **percent(shares)}


def described(
    model: openset.OpenSetClassifier, split: Split, left_out: Sequence[str]
) -> openset.OpenSetClassifier:
    lines = (split.folder / "descriptions.csv").read_text("utf-8").splitlines(keepends=True)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "descriptions.csv"
        file.write_text("".join(x for x in lines if x.split(",")[0] not in left_out), "utf-8")
        return openset.learn(model, describe=file).model


class Outcomes:
    def __init__(self, model: openset.OpenSetClassifier, split: Split) -> None:
        evaluation = openset.evaluate(model, split.folder)
        self.truth, self.predictions = evaluation.labels, evaluation.predictions

    def accuracy(self, classes: Sequence[str]) -> float:
        nearest = [p.nearest for p in self.predictions]
        return float(recall_score(self.truth, nearest, labels=classes, average="macro"))

    def rejected(self, classes: Sequence[str]) -> float:
        rejected = np.array([p.status == "unknown" for p in self.predictions])
        return float(rejected[np.isin(self.truth, classes)].mean())
