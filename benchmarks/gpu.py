"""Training and predicting on a GPU. Run `pytest -m gpu` there first."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.shared.baseline import load_baseline, save_baseline
from benchmarks.shared.data import CONFIGS, Setup, measure
from benchmarks.shared.figures import Row
from benchmarks.shared.timing import timed
from benchmarks.speed import Runners, rates

DEVICE = "cuda"


def training(setup: Setup) -> Iterator[Row]:
    """CIFAR-10 trains from scratch on all its images with `configs/cifar10-gpu.yaml`, on the last
    three splits. Grocery is fine-tuned with the default settings, on the first three splits."""
    for title, splits, config, settings in (
        ("CIFAR-10, from scratch", setup.splits("CIFAR-10, whole")[-3:], "cifar10-gpu.yaml", {}),
        ("Grocery, fine-tuned", setup.splits("Grocery")[:3], None, {"mode": "finetune"}),
    ):
        for split in splits:
            model, seconds = timed(
                split.train, config and CONFIGS / config, device=DEVICE, **settings
            )
            yield {"Data": title, **measure(model, split.folder), "Seconds to train": seconds}


def predicting(setup: Setup) -> Iterator[Row]:
    """The default backbone predicts 24,000 Grocery photos, and 512 that were enlarged to 12
    megapixels. The baseline is plain PyTorch: a DataLoader with a worker for each core, and
    autocast. A rate is the best of three runs."""
    split = setup.splits("Grocery")[0]
    model = split.train(device=DEVICE)
    with tempfile.TemporaryDirectory() as folder:
        save_baseline(model, file := Path(folder) / "baseline.pt")
        runners: Runners = {"Baseline": load_baseline(file, DEVICE), "Checkpoint": model.predict}
    yield from rates(runners, split.files("test"), 24_000, 512)
