"""How well are unknowns told from knowns, by each head and each backbone?"""

from collections.abc import Iterator
from itertools import product

import torch
from pytorch_ood import detector as ood

import openset
from benchmarks.shared.data import METRICS, Setup, measure, percent
from benchmarks.shared.figures import Row
from benchmarks.shared.internals import Trial, linear_probe

HEADS = ["blend", "softmax", "openmax", "doc"]
DEFAULT = openset.Config().backbone
BACKBONES = {
    "The default": DEFAULT,
    "Its earlier stage": f"{DEFAULT}:earlier",
    "`siglip2`": "siglip2",
    "Those two joined": f"{DEFAULT}:earlier+siglip2",
    "`auto`": "auto",
}


@torch.no_grad()
def pytorch_ood_scores(trial: Trial) -> dict[str, torch.Tensor]:
    """Every detector that needs only embeddings or logits, with its default settings."""
    (layer, rows, labels), test, scores = linear_probe(trial), trial.test.embeddings, {}
    on_logits = ood.MaxSoftmax, ood.MaxLogit, ood.EnergyBased, ood.Entropy, ood.GEN
    for detector in (kind(None) for kind in (*on_logits, ood.KLMatching, ood.OpenMax)):
        if detector.requires_fit:
            detector.fit_logits(layer(rows), labels)
        scores[type(detector).__name__] = detector.predict_logits(layer(test)).float()
    for detector in (
        *(kind(None) for kind in (ood.Mahalanobis, ood.RMD, ood.KNN)),
        *(kind(None, layer) for kind in (ood.SHE, ood.NCI, ood.NNGuide, ood.fDBD, ood.LTS)),
        ood.ViM(None, rows.shape[1] // 2, layer.weight, layer.bias),
        ood.DICE(None, layer.weight, layer.bias, 0.7),
    ):
        if detector.requires_fit:
            detector.fit_features(rows, labels)
        scores[type(detector).__name__] = detector.predict_features(test).float()
    return scores


def heads(setup: Setup) -> Iterator[Row]:
    """Each head runs on the default backbone, behind the default filter. pytorch-ood 0.4.0 gets the
    same embeddings and logits, and runs with default settings all 17 of its detectors that need
    nothing else. The table shows the detector with the best mean on the test images, which favours
    pytorch-ood. Each figure is the mean of five splits."""
    for data in ("Grocery", "Signs", "ETH-80", "CIFAR-10"):
        splits = setup.splits(data)
        ranking = openset.compare(
            splits[0].folder,
            splits=[split.known for split in splits],
            heads=HEADS,
            filters=["lof"],
            peers=pytorch_ood_scores,
        )["ranking"]
        methods = {method["head"]: method for method in ranking}
        best_peer = next(name for name in methods if name not in HEADS)
        for name in (*HEADS, best_peer):
            title = f"`{name}`" if name in HEADS else f"pytorch-ood's {name}"
            columns = METRICS if name in HEADS else {"AUROC": "auroc"}
            for index in range(len(splits)):
                shares = {c: methods[name][key]["splits"][index] for c, key in columns.items()}
                yield {"Data": data, "Method": title, **percent(shares)}


def backbones(setup: Setup) -> Iterator[Row]:
    """Every backbone is frozen, and `auto` chooses one of the other four from the training images.
    Each figure is the mean of five splits."""
    for data, title in product(("Signs", "ETH-80"), BACKBONES):
        for split in setup.splits(data):
            figures = measure(split.train(backbone=BACKBONES[title]), split.folder)
            yield {"Data": data, "Backbone": title, **figures}
