"""Time and peak memory as the data grows: python scripts/benchmark_scale.py CLASS_FOLDERS

CLASS_FOLDERS holds at least 50,000 small images, such as CIFAR-10's training part. Each step runs
in a process of its own. For Linux and macOS.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmark_data import write_list

IMAGE_COUNTS = (5_000, 50_000)
EMBEDDING_COUNTS = (10_000, 100_000)
CLASSES = 1000
FEATURES = 768


def measure(title: str, *arguments: object) -> None:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{title} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"| {title} | {time.perf_counter() - start:.0f} s | {peak / 1e9:.2f} GB |", flush=True)


def measure_commands(data: Path, folder: Path) -> None:
    files = sorted(data.absolute().glob("*/*"))
    train = ["-m", "openset", "train", "--backbone", "small-cnn", "--set", "training.epochs=1"]
    # Evaluation passes over training images, so it gets a model that has seen few.
    model = folder / "few.ckpt"
    few = write_list(folder / "few.csv", files[1 :: len(files) // 200])
    subprocess.run([sys.executable, *train, few, "-o", model], check=True)
    for count in IMAGE_COUNTS:
        listed = write_list(folder / f"{count}.csv", files[:: len(files) // count][:count])
        measure(
            f"`train`, one epoch, {count:,} images", *train, listed, "-o", folder / f"{count}.ckpt"
        )
        for command in ("predict", "evaluate"):
            measure(f"`{command}`, {count:,} images", "-m", "openset", command, model, listed)


def fit_embeddings(count: int) -> None:
    import torch

    from openset.config.schema import Config
    from openset.data.images.bursts import find_bursts
    from openset.data.splits import Role
    from openset.stages.examples import Examples
    from openset.stages.fitting import fit_pipeline
    from openset.stages.pipeline import Pipeline
    from openset.stages.stage import Task

    torch.manual_seed(0)
    centres = torch.randn(CLASSES, FEATURES)
    labels = torch.arange(count) % CLASSES
    rows = torch.randn(count, FEATURES).mul_(3).add_(centres[labels])
    config = Config()
    groups = find_bursts(labels.numpy(), config.calibration.burst_cut, embeddings=rows.numpy())
    pipeline = Pipeline(config, Task(FEATURES, CLASSES))
    fit_pipeline(pipeline, Examples.of(rows, labels, groups, Role.CROSS))
    verdicts = pipeline(centres.repeat(4, 1) + 3 * torch.randn(4 * CLASSES, FEATURES))
    print(f"New rows rejected: {verdicts.rejected_by.bool().float().mean():.1%}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--fit", type=int, help="only fit this many embeddings, in this process")
    arguments = parser.parse_args()
    if arguments.fit:
        fit_embeddings(arguments.fit)
        return
    print("| Step | Time | Peak memory |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        measure_commands(arguments.data, Path(folder))
    for count in EMBEDDING_COUNTS:
        title = f"Fit and calibrate, {CLASSES:,} classes, {count:,} embeddings"
        measure(title, __file__, arguments.data, "--fit", count)


if __name__ == "__main__":
    main()
