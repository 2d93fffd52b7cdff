"""Do the papers' baselines give pytorch-ood's scores, and what do they reach on CIFAR+10?"""

from collections.abc import Iterator

from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

import openset
from benchmarks.accuracy import pytorch_ood_scores
from benchmarks.shared.data import CONFIGS, METRICS, Setup, percent
from benchmarks.shared.figures import Row
from benchmarks.shared.internals import Trial

_TWINS = {
    "softmax": "MaxSoftmax",
    "maxlogit": "MaxLogit",
    "energy": "EnergyBased",
    "mahalanobis": "Mahalanobis",
}


def baselines(setup: Setup) -> Iterator[Row]:
    """`small-resnet` trains for five epochs on 1,000 images a class of CIFAR-10's third split. Each
    head, without a filter, and its twin in pytorch-ood 0.4.0 get that network and its last layer.
    The agreement is Spearman's correlation of their scores for the 10,000 test images."""
    split = setup.splits("CIFAR-10, whole")[2]
    settings = {"known": split.known, "max_per_class": 1000, "filter": "none"}
    network = openset.train(
        split.folder, settings, backbone="small-resnet", training={"epochs": 5}, head="softmax"
    )
    test = openset.evaluate(network, split.folder)
    peers = pytorch_ood_scores(Trial(network, network.stored, test))
    for head, twin in _TWINS.items():
        model = openset.train(split.folder, source=network, head=head)
        ours, theirs = model.pipeline.predict(test.embeddings).score, peers[twin].detach()
        shares = {
            "Agreement": spearmanr(ours, theirs).statistic,
            "AUROC": roc_auc_score(test.truth < 0, ours),
            "pytorch-ood's AUROC": roc_auc_score(test.truth < 0, theirs),
        }
        yield {"Head": f"`{head}`", **percent(shares)}


def cifar_plus(setup: Setup) -> Iterator[Row]:
    """The frozen default backbone gets 200 training images a class, and all the test images. It
    has seen such classes in ImageNet-22k, so the figures cannot be set beside those of networks
    from scratch. Each figure is the mean of the five splits."""
    comparison = openset.compare(
        setup.root / "cifar10",
        unknowns=setup.root / "cifar100",
        splits=CONFIGS / "splits" / "cifar+10.json",
        heads=["blend", "softmax", "maxlogit", "energy", "mahalanobis"],
        filters=["none"],
        max_per_class=200,
    )
    for method in comparison["ranking"]:
        for run in range(len(comparison["splits"])):
            shares = {title: method[key]["splits"][run] for title, key in METRICS.items()}
            yield {"Head": f"`{method['head']}`", **percent(shares)}
