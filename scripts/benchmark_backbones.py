"""`--backbone auto` and its candidates: python scripts/benchmark_backbones.py ROOT PART...

A part that ends in -time runs the first split with an empty cache.
"""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmark_data import known_classes, print_means, run_parts, subset_of

import openset
from openset.choosing.auto import SHORT_LIST

SPLITS = 3
SETS = "signs", "grocery", "eth80", "cifar10"
FIGURES = "auroc", "closed_accuracy", "known_rejected", "unknown_rejected"


@contextmanager
def data_of(name: str, root: Path) -> Iterator[Path]:
    """CIFAR-10 is cut down, and its first two splits are the same."""
    with tempfile.TemporaryDirectory() as folder:
        if name == "cifar10":
            yield subset_of(root / name, Path(folder), test_per_class=50, train_per_class=80)
        else:
            yield root / name


def accuracy(name: str, root: Path) -> None:
    results, lists = [], known_classes(name)
    with data_of(name, root) as data:
        for seed, known in enumerate(lists[-SPLITS:] if name == "cifar10" else lists[:SPLITS]):
            figures = {}
            for backbone in [*SHORT_LIST, "auto"]:
                model = openset.train(data, known=known, seed=seed, backbone=backbone)
                metrics = openset.evaluate(model, data).metrics
                figures[backbone] = {key: metrics[key] for key in FIGURES}
            print("auto chose", model.config.backbone, flush=True)
            results.append(figures)
    print_means(results)


def first_run(name: str, root: Path) -> None:
    seconds = {}
    with data_of(name, root) as data:
        for backbone in ("auto", SHORT_LIST[0]):
            with (
                tempfile.TemporaryDirectory() as cache,
                patch.dict(os.environ, OPENSET_CACHE=cache),
            ):
                start = time.perf_counter()
                openset.train(data, known=known_classes(name)[0], backbone=backbone)
                seconds[backbone] = time.perf_counter() - start
    slow, fast = seconds.values()
    print(f"{slow:.0f} s against {fast:.0f} s, {slow / fast:.1f} times")


if __name__ == "__main__":
    timed = {f"{name}-time": partial(first_run, name) for name in SETS}
    run_parts(__doc__, {name: partial(accuracy, name) for name in SETS} | timed)
