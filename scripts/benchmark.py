"""Accuracy, beside pytorch-ood on the same embeddings: python scripts/benchmark.py ROOT PART...

ROOT holds grocery/ and cifar10/, each with train/ and test/ class folders, and MNIST/. It needs
the benchmark extra. `KEEP_MODELS=FOLDER` in the environment keeps each split's model, so that
`train --from` can try another score on it.
"""

import os
import resource
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from benchmark_data import (
    CONFIGS,
    images,
    known_classes,
    print_means,
    run_parts,
    subset_of,
    write_list,
)
from pytorch_ood import detector as ood

import openset
from openset.cli.display import show_ranking
from openset.data.splits import Role
from openset.evaluation.comparison import Trial


@torch.no_grad()
def pytorch_ood_scores(trial: Trial) -> dict[str, torch.Tensor]:
    """Every detector that needs only embeddings or logits, with its default settings."""
    if folder := os.environ.get("KEEP_MODELS"):
        trial.model.save(Path(folder) / f"{'-'.join(trial.model.classes[:6])}.ckpt")
    layer = trial.model.pipeline.head.linear.cpu()
    training = trial.examples[trial.examples.have(Role.FIT)]
    rows, labels, test = training.embeddings, training.labels, trial.test.embeddings
    scores = {}
    for method in (
        ood.MaxSoftmax,
        ood.MaxLogit,
        ood.EnergyBased,
        ood.Entropy,
        ood.GEN,
        ood.KLMatching,
        ood.OpenMax,
    ):
        detector = method(None)
        if detector.requires_fit:
            detector.fit_logits(layer(rows), labels)
        scores[method.__name__] = detector.predict_logits(layer(test))
    for detector in (
        ood.Mahalanobis(None),
        ood.RMD(None),
        ood.KNN(None),
        ood.ViM(None, rows.shape[1] // 2, layer.weight, layer.bias),
        ood.DICE(None, layer.weight, layer.bias, 0.7),
        ood.SHE(None, layer),
        ood.NCI(None, layer),
        ood.NNGuide(None, layer),
        ood.fDBD(None, layer),
        ood.LTS(None, layer),
    ):
        if detector.requires_fit:
            detector.fit_features(rows, labels)
        scores[type(detector).__name__] = detector.predict_features(test)
    return {f"pytorch-ood {name}": score.float() for name, score in scores.items()}


def report(
    data: Any, splits: Sequence[Sequence[str]], config: str | None = None, **options: Any
) -> None:
    start = time.perf_counter()
    comparison = openset.compare(
        data, config and CONFIGS / config, splits=splits, peers=pytorch_ood_scores, **options
    )
    show_ranking(comparison["ranking"])
    for method in comparison["ranking"][:3]:
        print(
            method["head"],
            method["filter"],
            {key: method[key]["splits"] for key in ("auroc", "known_rejected")},
        )
    print(f"{(time.perf_counter() - start) / len(splits):.0f} s a split", flush=True)


def filters(root: Path) -> None:
    """The choice of the default filter, on the training images of one split's known classes."""
    known = known_classes("grocery")[0]
    with tempfile.TemporaryDirectory() as folder:
        data = write_list(Path(folder) / "list.csv", images(root / "grocery/train", known))
        show_ranking(openset.compare(data, heads=["blend"], splits=3)["ranking"])


def frozen(name: str, root: Path) -> None:
    report(root / name, known_classes(name), heads=["blend"], filters=["lof"])


def finetune(name: str, root: Path) -> None:
    """With the defaults. Memory is that of the whole process."""
    results = []
    for seed, known in enumerate(known_classes(name)):
        figures = {}
        for mode in ("finetune", "frozen"):
            start = time.process_time()
            model = openset.train(root / name, known=known, mode=mode, seed=seed)
            cost = {"core-seconds": time.process_time() - start}
            cost["peak GB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            metrics = openset.evaluate(model, root / name).metrics
            keys = "auroc", "closed_accuracy", "known_rejected", "unknown_rejected"
            figures[mode] = {key: metrics[key] for key in keys} | cost
        print(figures, flush=True)
        results.append(figures)
    print_means(results)


def cifar10_pretrained(root: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        data = subset_of(root / "cifar10", Path(folder), test_per_class=200)
        report(
            data,
            known_classes("cifar10"),
            "cifar10-pretrained.yaml",
            heads=["blend"],
            filters=["lof"],
        )


def cifar10_scratch(root: Path, config: str, **options: Any) -> None:
    heads = ["blend", "softmax", "openmax"]  # these share one network
    report(
        root / "cifar10",
        known_classes("cifar10"),
        config,
        heads=heads,
        filters=["lof"],
        **options,
    )


if __name__ == "__main__":
    run_parts(
        __doc__,
        {
            "grocery": lambda root: report(
                root / "grocery",
                known_classes("grocery"),
                heads=["blend", "softmax", "openmax", "doc"],
                filters=["lof"],
            ),
            **{name: partial(frozen, name) for name in ("eth80", "signs")},
            "filters": filters,
            "mnist": lambda root: report(
                "torchvision:MNIST",
                known_classes("mnist"),
                "mnist-softmax.yaml",
                data_root=root,
                heads=["blend", "softmax", "openmax"],
                filters=["none", "lof"],
            ),
            **{f"{name}-finetune": partial(finetune, name) for name in ("signs", "grocery")},
            "cifar10-pretrained": cifar10_pretrained,
            "cifar10-scratch": lambda root: cifar10_scratch(root, "cifar10-scratch.yaml"),
        },
    )
