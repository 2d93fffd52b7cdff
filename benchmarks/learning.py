"""Does learning a class harm the other classes?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

import openset
from benchmarks.shared.data import Setup, labelled, measure, percent
from benchmarks.shared.figures import Row

DRAWS = 8
SHOTS = 5
ROUNDS = 10


@dataclass
class Draw:
    """Inputs are files or rows. Both parts hold every class."""

    inputs: NDArray[Any]
    labels: NDArray[Any]
    test: Any
    known: Sequence[str]

    def rows_of(self, names: Sequence[str]) -> NDArray[Any]:
        return np.flatnonzero(np.isin(self.labels, names))

    def data(self, rows: NDArray[Any]) -> tuple[Any, NDArray[Any]]:
        inputs = self.inputs[rows]
        return list(inputs) if inputs.ndim == 1 else inputs, self.labels[rows]


def photos(setup: Setup, title: str, seed: int) -> Draw:
    splits = setup.splits(title)
    split = splits[seed % len(splits)]
    files, labels = map(np.array, zip(*labelled(split.files("train")), strict=True))
    return Draw(files, labels, split.folder, split.known)


def digits(seed: int) -> Draw:
    rows, labels = load_digits(return_X_y=True)
    rng, labels = np.random.default_rng(seed), labels.astype(str)
    train, test = np.array_split(rng.permutation(len(labels)), 2)
    known = list(rng.permutation(np.unique(labels))[:5])
    return Draw(rows[train], labels[train], (rows[test], labels[test]), known)


def gaussians(noise: float, seed: int) -> Draw:
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(17, 8))
    labels = (np.arange(len(centres)).repeat(count) for count in (300, 1000))
    train, test = ((rng.normal(centres[y], noise), y.astype(str)) for y in labels)
    return Draw(*train, test, ["0", "1", "2"])


def one_class(setup: Setup) -> Iterator[Row]:
    """A model with the default settings learns one of its unknown classes. In ten rounds it learns
    five examples of a further class each time; where the classes run out, later rounds add to those
    already learned. A change is in points, against the model before it learned. The catch is that
    of the classes which stay unknown, of which ten rounds leave fewer or none. "Digits" is a table
    of 64 columns. The Gaussian tables have 8 columns and 3 known classes of 17. Each figure is the
    mean of eight draws."""
    for seed in setup.seeds(DRAWS):
        draws = {title: photos(setup, title, seed) for title in ("Grocery", "Signs")}
        draws["Digits"] = digits(seed)
        draws["Gaussians, apart"] = gaussians(0.4, seed)
        draws["Gaussians, overlapping"] = gaussians(0.8, seed)
        for title, draw in draws.items():
            yield from ({"Data": title, **row} for row in lessons(draw, seed))


def lessons(draw: Draw, seed: int) -> Iterator[Row]:
    rng = np.random.default_rng(seed)
    model = first = openset.train(draw.data(draw.rows_of(draw.known)), seed=seed)
    others = rng.permutation(np.setdiff1d(draw.labels, draw.known))
    waiting = {name: rng.permutation(draw.rows_of([name])) for name in others}
    models = {"All examples": openset.learn(first, draw.data(waiting[others[0]])).model}
    for name in np.resize(others, ROUNDS):
        shots, waiting[name] = np.split(waiting[name], [SHOTS])
        models["Ten rounds"] = model = openset.learn(model, draw.data(shots)).model
        models.setdefault("5 examples", model)
    before = outcomes(first, draw, others[0])
    for title in ("5 examples", "All examples", "Ten rounds"):
        after = outcomes(models[title], draw, others[0])
        changes = {f"{key}, change": after.pop(key) - before[key] for key in before if key in after}
        yield {"Learned": title, **changes, **after}


def outcomes(model: openset.OpenSetClassifier, draw: Draw, new: str) -> dict[str, float]:
    evaluation = openset.evaluate(model, draw.test)
    truth = np.array(evaluation.labels)
    rejected = np.array([p.status == "unknown" for p in evaluation.predictions])
    named = np.array([p.nearest for p in evaluation.predictions]) == truth
    old, learned = np.isin(truth, draw.known), (truth == new) & (new in model.classes)
    masks = {
        "Old classes' accuracy": named[old],
        "Old classes rejected": rejected[old],
        "Unknowns caught": rejected[~np.isin(truth, [*model.classes, new])],
        "New class's accuracy": named[learned],
        "New class rejected": rejected[learned],
    }
    return percent({title: mask.mean() for title, mask in masks.items() if mask.size})


def many_classes(setup: Setup) -> Iterator[Row]:
    """A model with the default settings learns all 31 of Grocery's unknown products at once, from
    five photos each. Each figure is the mean of five splits."""
    titles = "Accuracy", "Knowns rejected"
    for split in setup.splits("Grocery"):
        rng, old = np.random.default_rng(split.seed), split.train()
        shots = [rng.permutation(np.array(split.files("train", [n]))) for n in split.unknown]
        new = openset.learn(old, labelled(f for files in shots for f in files[:SHOTS])).model
        for title, model, classes in (
            ("Old classes, before", old, split.known),
            ("Old classes, after", new, split.known),
            ("New classes", new, split.unknown),
        ):
            test = labelled(split.files("test", classes))
            yield {"Test photos": title, **measure(model, test, titles)}
