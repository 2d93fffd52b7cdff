"""How well do networks that train on the data do, and does `--mode auto` find the best one?"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sklearn.metrics import roc_auc_score

import openset
from benchmarks.accuracy import pytorch_ood_scores
from benchmarks.shared.data import CONFIGS, METRICS, Setup, Split, percent
from benchmarks.shared.figures import Row
from benchmarks.shared.internals import Trial, chosen_mode, metrics_by_head
from benchmarks.shared.timing import timed

SEEDS_HEADS = ["softmax", "openmax", "doc"]
_MNIST = "torchvision:MNIST"
MODES: dict[str, dict[str, Any]] = {
    "frozen": {},
    "finetune": {"mode": "finetune"},
    "scratch": {"backbone": "small-resnet"},
}


def _figures(metrics: dict[str, Any]) -> dict[str, float]:
    return percent({title: metrics[key] for title, key in METRICS.items()})


def trained(
    split: Split, config: Path | None = None, *, peers: bool = False, **settings: Any
) -> tuple[Row, dict[str, float]]:
    """The figures of one run, and the AUROC of other methods on its network."""
    model, seconds = timed(split.train, config, **settings)
    trial = Trial(model, model.stored, openset.evaluate(model, split.folder))
    others = {f"`{head}`": one["auroc"] for head, one in metrics_by_head(trial, SEEDS_HEADS)}
    for name, score in (pytorch_ood_scores(trial) if peers else {}).items():
        others[name] = roc_auc_score(trial.test.truth < 0, score)
    return {**_figures(trial.test.metrics), "Minutes": seconds / 60}, percent(others)


def cifar10(setup: Setup) -> Iterator[Row]:
    """`configs/cifar10-scratch.yaml` trains on all the images of six classes. The other heads, and
    the 17 detectors of pytorch-ood 0.4.0 that need only embeddings and logits, get the same
    network. The table shows the detector with the best mean on the test images. Each figure is the
    mean of the last three splits."""
    config = CONFIGS / "cifar10-scratch.yaml"
    runs = [trained(split, config, peers=True) for split in setup.splits("CIFAR-10, whole")[-3:]]
    peers = [name for name in runs[0][1] if name.strip("`") not in SEEDS_HEADS]
    best = max(peers, key=lambda name: sum(others[name] for _, others in runs))
    for figures, others in runs:
        yield {"Method": "`blend`", **figures}
        for head in (f"`{name}`" for name in SEEDS_HEADS):
            yield {"Method": head, "AUROC": others[head]}
        yield {"Method": f"pytorch-ood's {best}", "AUROC": others[best]}


def mnist(setup: Setup) -> Iterator[Row]:
    """`configs/mnist-HEAD.yaml` trains `small-cnn` on all the images of six digits, and uses no
    filter. `softmax` and `openmax` share a network, since they have the same loss. Each figure is
    the mean of the last three splits."""
    for split in setup.splits("MNIST")[-3:]:
        for heads in ["softmax", "openmax"], ["doc"]:
            yield from mnist_heads(split, heads, setup.root)


def mnist_heads(split: Split, heads: list[str], root: Path) -> list[Row]:
    config, settings = (
        CONFIGS / f"mnist-{heads[0]}.yaml",
        {"known": split.known, "seed": split.seed},
    )
    model, seconds = timed(openset.train, _MNIST, config, data_root=root, **settings)
    trial = Trial(model, model.stored, openset.evaluate(model, _MNIST, data_root=root))
    return [
        {"Head": f"`{head}`", **_figures(metrics), "Minutes": seconds / 60}
        for head, metrics in metrics_by_head(trial, heads)
    ]


def modes(setup: Setup) -> Iterator[Row]:
    """Each mode has its default settings, and `scratch` trains `small-resnet`. The last three
    columns are the AUROC of other heads on the same network. `auto` gives the very model of the
    mode that it chooses, so its row has that model's figures, and adds the time of the choice.
    Embeddings of the frozen backbone may come from the cache. Each figure is the mean of the first
    three splits."""
    for data in ("Signs", "ETH-80", "Grocery"):
        for split in setup.splits(data)[:3]:
            runs = {mode: trained(split, **settings) for mode, settings in MODES.items()}
            for mode, (figures, others) in runs.items():
                yield {"Data": data, "Mode": f"`{mode}`", **figures, **others}
            mode, seconds = choice(split)
            figures = runs[mode][0]
            minutes = float(figures["Minutes"]) + seconds / 60
            yield {"Data": data, "Mode": "`auto`", **figures, "Minutes": minutes}


def choice(split: Split) -> tuple[str, float]:
    return timed(chosen_mode, split.folder, known=split.known, seed=split.seed)
