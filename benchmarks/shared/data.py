"""The data sets, their splits into known and unknown classes, and the usual metrics."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import openset
from benchmarks.shared import made_images
from benchmarks.shared.figures import REPOSITORY

CONFIGS = REPOSITORY / "configs"
METRICS = {
    "AUROC": "auroc",
    "Accuracy": "closed_accuracy",
    "Knowns rejected": "known_rejected",
    "Unknowns caught": "unknown_rejected",
}

# By its title in the docs: a data set's file in configs/splits, and its folder if that is made.
_DATA_SETS: dict[str, tuple[str, Callable[[Path], Path] | None]] = {
    "Grocery": ("grocery", None),
    "Signs": ("signs", None),
    "ETH-80": ("eth80", None),
    "CIFAR-100": ("cifar100", None),
    "CIFAR-10, whole": ("cifar10", None),
    "CIFAR-10": ("cifar10", lambda root: made_images.first_images(root, "cifar10")),
    "MNIST": ("mnist", made_images.mnist_folders),
    "Signs, shaken": ("signs", lambda root: made_images.jittered(root, "signs", video=False)),
    "CIFAR-10, filmed": ("cifar10", lambda root: made_images.jittered(root, "cifar10", video=True)),
}

Pairs = list[tuple[Path, str]]  # files and their labels


@dataclass(frozen=True)
class Split:
    folder: Path
    known: Sequence[str]
    seed: int

    @property
    def unknown(self) -> list[str]:
        return sorted({child.name for child in (self.folder / "train").iterdir()} - {*self.known})

    def files(self, part: str, classes: Iterable[str] | None = None) -> list[Path]:
        names = sorted([*self.known, *self.unknown]) if classes is None else classes
        return [file for name in names for file in sorted((self.folder / part / name).iterdir())]

    def train(self, config: Path | None = None, **settings: Any) -> openset.OpenSetClassifier:
        return openset.train(self.folder, config, known=self.known, seed=self.seed, **settings)


@dataclass(frozen=True)
class Setup:
    root: Path
    max_splits: int | None = None

    def seeds(self, count: int) -> range:
        return range(count)[: self.max_splits]

    def splits(self, title: str, *, suffix: str = "") -> list[Split]:
        """A split's number is also its seed, so that every benchmark gets the same models."""
        name, make = _DATA_SETS[title]
        lists = json.loads((CONFIGS / f"splits/{name}{suffix}.json").read_text("utf-8"))
        folder = make(self.root) if make else self.root / name
        splits = [Split(folder, known, seed) for seed, known in enumerate(lists)]
        return splits[: self.max_splits]


def labelled(files: Iterable[Path]) -> Pairs:
    return [(file, file.parent.name) for file in files]


def percent(shares: Mapping[str, Any]) -> dict[str, float]:
    return {title: 100 * float(share) for title, share in shares.items()}


def measure(model: Any, data: Any, titles: Iterable[str] = METRICS) -> dict[str, float]:
    metrics = openset.evaluate(model, data).metrics
    return percent({title: metrics[METRICS[title]] for title in titles})
