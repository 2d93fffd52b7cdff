"""Discovery and learning: python scripts/benchmark_openworld.py ROOT PART..."""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from benchmark_data import (
    CONFIGS,
    images,
    known_classes,
    other_classes,
    print_means,
    run_parts,
    write_list,
)
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.metrics.cluster import contingency_matrix

import openset
from openset.data.images.sources import read_samples
from openset.openworld.discovery import Discovery

SPLITS = 3
SHOTS = 5


def clustering(found: Discovery, truth: list[str]) -> dict[str, float]:
    """The strays count as one more group, except in the number of groups."""
    groups = [group or "" for _, group in found.assignments]
    table = contingency_matrix(truth, groups)
    return {
        "NMI": normalized_mutual_info_score(truth, groups),
        "ARI": adjusted_rand_score(truth, groups),
        "accuracy": table[linear_sum_assignment(table, maximize=True)].sum() / len(truth),
        "clusters": len(found.groups),
        "strays": groups.count("") / len(groups),
    }


def discover_unknowns(root: Path, name: str, max_per_class: int | None) -> None:
    data, splits = root / name, []
    for known in known_classes(name)[:SPLITS]:
        model = openset.train(data, known=known, max_per_class=max_per_class)
        files = images(data / "test", other_classes(data / "test", known))
        found = openset.discover(model, files, everything=True)
        splits.append({name: clustering(found, [file.parent.name for file in files])})
    print_means(splits)


def mnist(root: Path) -> None:
    data, splits = "torchvision:MNIST", []
    labels = [sample.label for sample in read_samples(data, "test", root)]
    for known in known_classes("mnist")[:SPLITS]:
        validation = {"validation": str(root / "omniglot")}
        model = openset.train(
            data, CONFIGS / "mnist-pcn.yaml", known=known, data_root=root, pcn=validation
        )
        figures = {
            "classifier": {
                "macro-F1": openset.evaluate(model, data, data_root=root).metrics["macro_f1"]
            }
        }
        for method in ("linkage", "pcn"):
            found = openset.discover(model, data, method=method, data_root=root)
            figures[method] = clustering(found, [labels[int(row)] for row, _ in found.assignments])
        splits.append(figures)
    print_means(splits)


def learn(root: Path) -> None:
    data, splits, rng = root / "grocery", [], np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        listed = Path(folder) / "list.csv"
        for known in known_classes("grocery")[:SPLITS]:
            new = other_classes(data / "train", known)
            shots = [rng.permutation(images(data / "train", [name]))[:SHOTS] for name in new]
            models = {"before": openset.train(data, known=known)}
            # The first call fills the cache, so the second is timed without embedding.
            for _ in range(2):
                start = time.perf_counter()
                models["one step"] = openset.learn(
                    models["before"], write_list(listed, np.concatenate(shots))
                ).model
                seconds = time.perf_counter() - start
            models["five steps"] = models["before"]
            for step in np.array_split(np.array(shots), 5):
                models["five steps"] = openset.learn(
                    models["five steps"], write_list(listed, step.ravel())
                ).model

            figures = {"learn": {"seconds": seconds}}
            for title, model in models.items():
                for part, names in (("old", known), ("new", new)):
                    if title != "before" or part == "old":
                        metrics = openset.evaluate(
                            model, write_list(listed, images(data / "test", names))
                        ).metrics
                        figures[f"{title}, {part}"] = {
                            k: metrics[k] for k in ("closed_accuracy", "known_rejected")
                        }
            splits.append(figures)
    print_means(splits)


def memory(root: Path) -> None:
    """Run it alone: the peak is the process's, in Linux's unit."""
    data = root / "cifar100"
    model = openset.train(data, known=known_classes("cifar100")[0], image_size=32, max_per_class=40)
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        found = openset.discover(model, data / "train", folder, everything=True)
        seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{len(found.assignments)} inputs: {seconds:.0f} s, {peak:.2f} GB")


if __name__ == "__main__":
    run_parts(
        __doc__,
        {
            "grocery": lambda root: discover_unknowns(root, "grocery", None),
            "cifar100": lambda root: discover_unknowns(root, "cifar100", 40),
            "mnist": mnist,
            "learn": learn,
            "memory": memory,
        },
    )
