"""Does learning harm what it does not touch? python scripts/benchmark_learning.py ROOT PART..."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from benchmark_data import images, known_classes, print_means, run_parts
from sklearn.datasets import load_digits

import openset

DRAWS = 8
SHOTS = 5
ROUNDS = 10


@dataclass
class Split:
    """Inputs are files or rows. The test part holds every class."""

    train: np.ndarray
    train_labels: np.ndarray
    test: Any
    test_labels: np.ndarray
    known: Sequence[str]

    def rows_of(self, names: Sequence[str]) -> np.ndarray:
        return np.flatnonzero(np.isin(self.train_labels, names))

    def data(self, rows: np.ndarray) -> tuple[Any, np.ndarray]:
        inputs = self.train[rows]
        return list(inputs) if inputs.ndim == 1 else inputs, self.train_labels[rows]


def measurer(first: Any, split: Split, new: str = "") -> Callable[[Any], dict[str, float]]:
    embeddings, truth = torch.from_numpy(first.embed(split.test)), split.test_labels
    old = np.isin(truth, split.known)

    def measure(model: Any) -> dict[str, float]:
        verdicts = model.pipeline.judge(embeddings)
        rejected = verdicts.rejected_by.numpy() > 0
        named = np.array(model.classes)[verdicts.nearest] == truth
        figures = {"old named": named[old], "old rejected": rejected[old]}
        if (unknown := ~old & (truth != new) & ~np.isin(truth, model.classes)).any():
            figures["caught"] = rejected[unknown]
        if new in model.classes:
            figures |= {"new named": named[truth == new], "new rejected": rejected[truth == new]}
        return {name: float(mask.mean()) for name, mask in figures.items()}

    return measure


def small_classes(splits: Iterator[Split]) -> None:
    """Where there are fewer than ten unknown classes, later rounds add to those learned before."""
    draws = []
    for seed, split in enumerate(splits):
        rng = np.random.default_rng(seed)
        first = openset.train(split.data(split.rows_of(split.known)), seed=seed)
        others = rng.permutation(np.setdiff1d(split.train_labels, split.known))
        waiting = {name: rng.permutation(split.rows_of([name])) for name in others}
        measure = measurer(first, split, others[0])
        whole = openset.learn(first, split.data(waiting[others[0]])).model
        figures, model = {"before": measure(first), "one class, all": measure(whole)}, first
        for number, name in enumerate(np.resize(others, ROUNDS), start=1):
            shots, waiting[name] = np.split(waiting[name], [SHOTS])
            model = openset.learn(model, split.data(shots)).model
            if number in (1, ROUNDS):
                figures[f"round {number}"] = measure(model)
        draws.append(figures)
    print_means(draws)


def photos(root: Path, name: str) -> Iterator[Split]:
    train, test = (np.array(images(root / name / part)) for part in ("train", "test"))
    labels = [np.array([file.parent.name for file in part]) for part in (train, test)]
    lists = known_classes(name)
    for draw in range(DRAWS):
        yield Split(train, labels[0], list(test), labels[1], lists[draw % len(lists)])


def digits_table() -> Iterator[Split]:
    digits = load_digits()
    for seed in range(DRAWS):
        rng, labels = np.random.default_rng(seed), digits.target.astype(str)
        train, test = np.array_split(rng.permutation(len(labels)), 2)
        known = rng.permutation(np.unique(labels))[:5]
        yield Split(digits.data[train], labels[train], digits.data[test], labels[test], known)


def made_table(classes: int, rows: int, looks: int, noise: float) -> Iterator[Split]:
    """Eight columns. Each class has `rows` rows about its `looks` centres; three are known."""
    for seed in range(DRAWS):
        rng = np.random.default_rng(seed)
        centres, parts = rng.normal(size=(classes, looks, 8)), []
        for labels in (np.arange(classes).repeat(count) for count in (rows, 1000)):
            means = centres[labels, rng.integers(looks, size=len(labels))]
            parts += [rng.normal(means, noise), labels.astype(str)]
        yield Split(*parts, ["0", "1", "2"])


def large(root: Path) -> None:
    """Three more rows of one class, on 15,000."""
    draws = []
    for split in made_table(5, 5001, 150, 0.35):
        more = split.rows_of(["0"])[:3]
        first = openset.train(split.data(np.setdiff1d(split.rows_of(split.known), more)))
        measure, learned = measurer(first, split), openset.learn(first, split.data(more))
        draws.append({"before": measure(first), "after": measure(learned.model)})
    print_means(draws)


if __name__ == "__main__":
    run_parts(
        __doc__,
        {
            "grocery": lambda root: small_classes(photos(root, "grocery")),
            "signs": lambda root: small_classes(photos(root, "signs")),
            "digits": lambda root: small_classes(digits_table()),
            "made": lambda root: small_classes(made_table(17, 300, 1, 0.4)),
            "overlapping": lambda root: small_classes(made_table(17, 300, 1, 0.8)),
            "large": large,
        },
    )
