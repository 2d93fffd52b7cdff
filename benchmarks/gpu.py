"""Training and predicting on a GPU. `on_gpu.sh` runs the tests first."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import timm

import openset
from benchmarks.service import distinct_photos, request_rate
from benchmarks.shared.baseline import load_baseline, save_baseline
from benchmarks.shared.data import CONFIGS, Setup, Split, measure
from benchmarks.shared.figures import Row
from benchmarks.shared.timing import timed
from benchmarks.speed import Runners, rates
from openset.config.schema import DEFAULT_BACKBONE

DEVICE = "cuda"
PHOTOS, LARGE_PHOTOS, REQUESTS = 24_000, 512, 15_000


def training(setup: Setup) -> Iterator[Row]:
    """CIFAR-10 trains from scratch on all its images with `configs/cifar10-gpu.yaml`, on the last
    three splits. Grocery is fine-tuned with `configs/photos-finetune-gpu.yaml`, on the first
    three splits."""
    for title, splits, config in (
        ("CIFAR-10, from scratch", setup.splits("CIFAR-10, whole")[-3:], "cifar10-gpu.yaml"),
        ("Grocery, fine-tuned", setup.splits("Grocery")[:3], "photos-finetune-gpu.yaml"),
    ):
        for split in splits:
            model, seconds = timed(split.train, CONFIGS / config, device=DEVICE)
            yield {"Data": title, **measure(model, split.folder), "Seconds to train": seconds}


def speed(setup: Setup) -> Iterator[Row]:
    """The default backbone predicts 24,000 Grocery photos of 256 pixels, and 512 large ones. The
    baseline is plain PyTorch: a DataLoader with a worker for each core, and autocast. Each `train`
    is a new process with an empty cache. CIFAR-10 trains with `configs/cifar10-gpu.yaml`."""
    grocery, cifar = setup.splits("Grocery")[0], setup.splits("CIFAR-10, whole")[-1]
    files = grocery.files("test")
    with tempfile.TemporaryDirectory() as folder:
        file, baseline = Path(folder) / "model.ckpt", Path(folder) / "baseline.pt"
        timm.create_model(DEFAULT_BACKBONE, pretrained=True)  # so that no download is timed
        yield {"Work": "`train` on Grocery, seconds", "`openset`": _outside_epochs(grocery, file)}
        model = cast(openset.OpenSetClassifier, openset.load(file, device=DEVICE))
        save_baseline(model, baseline)
        runners: Runners = {"Baseline": load_baseline(baseline, DEVICE), "`openset`": model.predict}
        for count, title in ((PHOTOS, "`predict`"), (LARGE_PHOTOS, "`predict`, 12 megapixels")):
            found = rates(runners, files, count, large=count == LARGE_PHOTOS, turns=2)
            yield {"Work": f"{title}, photos a second", **dict(sorted(found.items(), reverse=True))}

        photos = distinct_photos(files, REQUESTS)
        seconds = timed(lambda: [model.predict([one]) for one in photos[:300]])[1]
        yield {
            "Work": "`model.predict`, single photos a second",
            "`openset`": len(photos[:300]) / seconds,
        }
        for clients, title, bodies in ((1, "1 client", photos[:500]), (32, "32 clients", photos)):
            rate = request_rate(model, bodies, clients)["Pictures a second"]
            yield {"Work": f"`serve`, {title}, photos a second", "`openset`": rate}
        seconds = _outside_epochs(cifar, file, "--config", CONFIGS / "cifar10-gpu.yaml")
        yield {"Work": "`train` on CIFAR-10, seconds outside the epochs", "`openset`": seconds}


def _outside_epochs(split: Split, output: Path, *flags: object) -> float:
    """The seconds of a whole `train`, less those from its first batch to its last epoch's line."""
    known = ",".join(split.known)
    arguments = ["-m", "openset", "train", split.folder, "--known", known, "--force", "-o", output]
    command = [sys.executable, *map(str, [*arguments, "--device", DEVICE, *flags])]
    start, environment = time.perf_counter(), {**os.environ, "OPENSET_CACHE": str(output.parent)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        lines = [(line, time.perf_counter()) for line in process.stderr or ()]
    if process.returncode:
        raise RuntimeError("".join(line for line, _ in lines))
    epochs = [at for line, at in lines if line.startswith(("Training for ", "Epoch "))] or [0]
    return time.perf_counter() - start - (epochs[-1] - epochs[0])
