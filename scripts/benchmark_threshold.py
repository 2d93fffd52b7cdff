"""Is the reject rate kept, both ways? python scripts/benchmark_threshold.py ROOT PART...

ROOT holds grocery/, signs/, eth80/ and cifar10/, each with train/ and test/ class folders, and
MNIST/. The images that this script makes go to ROOT/made, so that later runs find them cached.
"""

import csv
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from benchmark_data import images, known_classes, print_means, run_parts
from made_images import darkened, first_images, jittered, mnist_folders

import openset
from openset.data.images.bursts import find_bursts
from openset.data.sample import Sample
from openset.model.classifier import OpenSetClassifier

Rows = list[tuple[Path, str]]  # files and their labels
Change = Callable[[Rows, Rows, Sequence[str], np.random.Generator], tuple[Rows, Rows]]
SCRATCH = {"backbone": "small-cnn", "image_size": 32, "training": {"epochs": 15}}


def rows_of(folder: Path, classes: Sequence[str] | None = None) -> Rows:
    return [(file, file.parent.name) for file in images(folder, classes)]


def on_list(command: Callable[..., Any], rows: Rows, **options: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "list.csv"
        with path.open("w", newline="", encoding="utf-8") as out:
            csv.writer(out).writerows([("path", "label"), *rows])
        return command(path, **options)


def figures(model: OpenSetClassifier, test: Rows) -> dict[str, float]:
    metrics = on_list(partial(openset.evaluate, model), test).metrics
    return {
        "rejected": metrics["known_rejected"],
        "caught": metrics["unknown_rejected"],
        "AUROC": metrics["auroc"],
        "independent": openset.info(model)["independent_examples"],
    }


def two_to_a_class(
    train: Rows, test: Rows, known: Sequence[str], rng: np.random.Generator
) -> tuple[Rows, Rows]:
    pair = {name: f"pair-{index // 2}" for index, name in enumerate(rng.permutation(known))}
    return [(f, pair[c]) for f, c in train], [(f, pair.get(c, c)) for f, c in test]


def wrong_labels(
    train: Rows, test: Rows, known: Sequence[str], rng: np.random.Generator
) -> tuple[Rows, Rows]:
    wrong = set(rng.permutation(len(train))[: len(train) // 20])
    return [
        (file, str(rng.choice([c for c in known if c != label])) if row in wrong else label)
        for row, (file, label) in enumerate(train)
    ], test


def measure(
    title: str, data: Path, splits: str, change: Change | None = None, **settings: Any
) -> None:
    """With the default grouping, and with the images declared independent."""
    results = []
    for seed, known in enumerate(known_classes(splits)):
        train, test = rows_of(data / "train", known), rows_of(data / "test")
        if change:
            train, test = change(train, test, known, np.random.default_rng(seed))
        variants = {title: {}, f"{title}, burst_cut=0": {"burst_cut": 0}}
        results.append(
            {
                name: figures(
                    on_list(openset.train, train, seed=seed, calibration=options, **settings), test
                )
                for name, options in variants.items()
            }
        )
    print_means(results)


def independent(root: Path) -> None:
    sets = {
        "signs": root / "signs",
        "mnist": mnist_folders(root, {"train": 200, "test": 100}),
        "cifar10": first_images(root, "cifar10", {"train": 200, "test": 100}),
    }
    for name, data in sets.items():
        measure(name, data, name)
        measure(f"{name}, two to a class", data, name, two_to_a_class)
    measure("signs, 5% wrong labels", root / "signs", "signs", wrong_labels)


def bursts(root: Path, **settings: Any) -> None:
    measure("eth80", root / "eth80", "eth80", **settings)
    measure("signs, shaken", jittered(root, "signs", video=False), "signs", **settings)
    measure("cifar10, filmed", jittered(root, "cifar10", video=True), "cifar10", **settings)


def scratch(root: Path) -> None:
    measure("signs", root / "signs", "signs", **SCRATCH)
    bursts(root, **SCRATCH)


def in_the_field(
    model: OpenSetClassifier, field: Rows, test: Rows, new_classes: Rows
) -> dict[str, dict[str, float]]:
    """The learned classes are left out of the test, so that all four rows share their images."""
    test = [row for row in test if row[1] not in {label for _, label in new_classes}]
    adapted = on_list(partial(openset.calibrate, model), field)
    models = {
        "as trained": model,
        "threshold only": on_list(partial(openset.calibrate, model), field, threshold_only=True),
        "calibrated": adapted,
        "calibrated, then learned": on_list(partial(openset.learn, adapted), new_classes).model,
    }
    return {name: figures(one, test) for name, one in models.items()}


def field_photos(data: Path, tested: Path, name: str, count: int, *, apart: bool = False) -> None:
    """`apart` also leaves out of the test every photo in a burst with a field photo."""
    results = []
    for seed, known in enumerate(known_classes(name)):
        rng = np.random.default_rng(seed)
        model = on_list(openset.train, rows_of(data / "train", known), seed=seed)
        pool = rows_of(tested / "test", known)
        labels = np.unique([label for _, label in pool], return_inverse=True)[1]
        chosen = np.concatenate(
            [rng.permutation(np.flatnonzero(labels == c))[:count] for c in range(len(known))]
        )
        groups = np.arange(len(pool))
        if apart:
            samples = [Sample(row, file) for row, (file, _) in enumerate(pool)]
            embeddings = model.embed_checked(samples).numpy()
            groups = find_bursts(labels, model.config.calibration.burst_cut, embeddings=embeddings)
        used = {pool[row] for row in np.flatnonzero(np.isin(groups, groups[chosen]))}
        test = [row for row in rows_of(tested / "test") if row not in used]
        others = sorted({label for _, label in test} - set(known))
        learned = rows_of(data / "train", rng.permutation(others)[: max(1, len(others) // 9)])
        results.append(in_the_field(model, [pool[row] for row in chosen], test, learned))
    print_means(results)


def dark(root: Path) -> None:
    data = first_images(root, "cifar10", {"train": 200, "test": 100})
    field_photos(data, darkened(root, data), "cifar10", 30)


if __name__ == "__main__":
    run_parts(
        __doc__,
        {
            "independent": independent,
            "bursts": bursts,
            "grocery": lambda root: measure("grocery", root / "grocery", "grocery"),
            "field": lambda root: field_photos(root / "grocery", root / "grocery", "grocery", 3),
            "field-apart": lambda root: field_photos(
                root / "grocery", root / "grocery", "grocery", 3, apart=True
            ),
            "dark": dark,
            "scratch": scratch,
        },
    )
