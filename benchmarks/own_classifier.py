"""Does `wrap` keep a classifier's answers, and reject as well as pytorch-ood does on it?"""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from pytorch_lightning import LightningModule, Trainer
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

import openset
from benchmarks.accuracy import pytorch_ood_scores
from benchmarks.shared.data import METRICS, Pairs, Setup, Split, labelled, percent
from benchmarks.shared.figures import Row
from benchmarks.shared.internals import Trial
from benchmarks.shared.timing import timed

_BACKBONE, _EPOCHS = "resnet18.a1_in1k", 20
_NORMALISE = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
_TO_TRAIN = transforms.Compose(
    [transforms.RandomResizedCrop(96, (0.6, 1)), transforms.ToTensor(), _NORMALISE]
)
TO_TEST = transforms.Compose(
    [transforms.Resize(104), transforms.CenterCrop(96), transforms.ToTensor(), _NORMALISE]
)
# Grocery's products that ImageNet has too, with their outputs.
_IN_IMAGENET = {"Granny-Smith": 948, "Orange": 950, "Lemon": 951, "Pineapple": 953, "Banana": 954}


class _Pictures(Dataset[tuple[Tensor, int]]):
    def __init__(self, pairs: Pairs, classes: list[str]) -> None:
        self._items = [(_opened(file), classes.index(label)) for file, label in pairs]

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        return _TO_TRAIN(self._items[row][0]), self._items[row][1]


class _Module(LightningModule):
    def __init__(self, classes: list[str]) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.model = timm.create_model(_BACKBONE, pretrained=True, num_classes=len(classes))

    def training_step(self, batch: Any) -> Tensor:
        return nn.functional.cross_entropy(self.model(batch[0]), batch[1])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), 1e-3)


def train_classifier(pairs: Pairs, seed: int, file: Path) -> nn.Module:
    """By Lightning for a `.ckpt` file, and otherwise by a plain loop."""
    torch.manual_seed(seed)
    module = _Module(classes := sorted({label for _, label in pairs}))
    loader = DataLoader(_Pictures(pairs, classes), 16, shuffle=True, drop_last=True)
    if file.suffix == ".ckpt":
        quiet: dict[str, Any] = dict.fromkeys(
            ["logger", "enable_checkpointing", "enable_progress_bar"], False
        )
        (trainer := Trainer(max_epochs=_EPOCHS, devices=1, **quiet)).fit(module, loader)
        trainer.save_checkpoint(file)
    else:
        optimiser = module.configure_optimizers()
        for batch in (batch for _ in range(_EPOCHS) for batch in loader):
            optimiser.zero_grad()
            module.training_step(batch).backward()
            optimiser.step()
        torch.save(module.model.state_dict(), file)
    network: nn.Module = module.model.cpu().eval()
    return network


def parts_of(split: Split) -> tuple[Pairs, Pairs]:
    """Every fourth training image is for validation."""
    pairs = labelled(split.files("train", sorted(split.known)))
    return [pair for row, pair in enumerate(pairs) if row % 4], pairs[::4]


def trained_classifiers(setup: Setup) -> Iterator[Row]:
    """A pretrained ResNet-18 is fine-tuned on 30 signs a class, by a plain loop or by Lightning,
    and its file is wrapped with the default settings. Another 10 signs a class set the threshold.
    "Same answer" is the share of the test images whose `nearest` is the network's own answer. The
    17 detectors of pytorch-ood 0.4.0 that need only embeddings and logits get the same network, and
    the table shows the one with the best mean on the test images. The plain loop's figures are
    means of three splits, and Lightning's are for the first."""
    runs = [wrapped_run(split, "weights.pt") for split in setup.splits("Signs")[:3]]
    best = max(runs[0][1], key=lambda name: sum(peers[name] for _, peers in runs))
    for figures, peers in runs:
        yield {"Method": "`wrap`, plain loop", **figures}
        yield {"Method": f"pytorch-ood's {best}, plain loop", "AUROC": peers[best]}
    yield {"Method": "`wrap`, Lightning", **wrapped_run(setup.splits("Signs")[0], "last.ckpt")[0]}


def wrapped_run(split: Split, file_name: str) -> tuple[dict[str, float], dict[str, float]]:
    training, validation = parts_of(split)
    with TemporaryDirectory() as folder:
        network = train_classifier(training, split.seed, file := Path(folder) / file_name)
        settings = {"backbone": _BACKBONE, "transform": TO_TEST, "unseen": validation}
        model = openset.wrap(file, training, seed=split.seed, **settings)
    test = openset.evaluate(model, split.folder)
    scores = pytorch_ood_scores(Trial(model, model.stored, test))
    figures = {title: test.metrics[key] for title, key in METRICS.items()}
    figures["Same answer"] = _agreement(
        model,
        split.files("test"),
        lambda picture: network(TO_TEST(picture)[None]),
        sorted(split.known),
    )
    return percent(figures), percent(
        {n: roc_auc_score(test.truth < 0, s) for n, s in scores.items()}
    )


def hub_classifiers(setup: Setup) -> Iterator[Row]:
    """Each is wrapped by its name, on Grocery's training photos of five fruits that ImageNet has
    too. "Same answer" is for every eighth of all Grocery's test photos, against the library's own
    processor and network. The other two figures are for all the test photos of those fruits. The
    seconds are those of `wrap`, without the download."""
    for name in ("microsoft/resnet-50", "google/vit-base-patch16-224"):
        yield hub_run(setup.splits("Grocery")[0], name)


def hub_run(split: Split, name: str) -> Row:
    import transformers

    network = transformers.AutoModelForImageClassification.from_pretrained(name).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    names = [network.config.id2label[output] for output in range(network.config.num_labels)]
    training, test = (
        {names[output]: split.files(part, [folder]) for folder, output in _IN_IMAGENET.items()}
        for part in ("train", "test")
    )
    model, seconds = timed(openset.wrap, name, training, unseen=True, cache=False)
    files, metrics = split.files("test")[::8], openset.evaluate(model, test).metrics
    same = _agreement(
        model, files, lambda one: network(**processor(one, return_tensors="pt")).logits, names
    )
    shares = {title: metrics[METRICS[title]] for title in ("Accuracy", "Knowns rejected")}
    return {
        "Classifier": f"`{name}`",
        **percent({"Same answer": same, **shares}),
        "Seconds": seconds,
    }


def _opened(file: Path) -> Image.Image:
    with Image.open(file) as picture:
        return picture.convert("RGB")


@torch.no_grad()
def _agreement(
    model: openset.OpenSetClassifier,
    files: Sequence[Path],
    logits_of: Callable[[Image.Image], Tensor],
    names: Sequence[str],
) -> float:
    theirs = [names[int(logits_of(_opened(file)).argmax())] for file in files]
    return float(
        np.mean([p.nearest == name for p, name in zip(model.predict(files), theirs, strict=True)])
    )
