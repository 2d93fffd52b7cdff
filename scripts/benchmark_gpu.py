"""The GPU tests, then rows for docs/benchmarks.md: python scripts/benchmark_gpu.py ROOT

ROOT holds cifar10/, with train/ and test/ class folders. It needs the dev extra. The long run takes
ten minutes or so a split; `--short` leaves it out.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from benchmark_data import CONFIGS, known_classes

import openset
from openset.runtime.devices import choose_device, name_of

# Each config's aim on an H100: an AUROC, and the seconds in which to train.
AIMS = {"cifar10-gpu.yaml": (90, 60), "cifar10-gpu-long.yaml": (93.6, 600)}
FIGURES = ("auroc", "closed_accuracy", "known_rejected", "unknown_rejected")


def measure(data: Path, config: str, device: str) -> str:
    rows = []
    for seed, known in enumerate(known_classes("cifar10")[-3:]):
        start = time.perf_counter()
        model = openset.train(data, CONFIGS / config, known=known, seed=seed, device=device)
        seconds = time.perf_counter() - start
        metrics = openset.evaluate(model, data).metrics
        rows.append([seconds, *(100 * metrics[key] for key in FIGURES)])
    return " | ".join(f"{mean:.1f}" for mean in np.mean(rows, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--short", action="store_true")
    arguments, device = parser.parse_args(), choose_device("auto")
    if device.type == "cpu":
        sys.exit("There is no GPU here, so nothing was measured.")
    tests = [sys.executable, "-m", "pytest", "-q", "-m", "gpu"]
    if subprocess.run(tests, cwd=CONFIGS.parent, check=False).returncode:
        sys.exit("The GPU tests failed, so nothing was measured.")
    print(
        "| Device | Config | Aim | Seconds | AUROC | Accuracy | Knowns rejected | Unknowns caught |"
    )
    print("|---" * 8 + "|")
    for config, (auroc, seconds) in list(AIMS.items())[: 1 if arguments.short else None]:
        figures = measure(arguments.root / "cifar10", config, device.type)
        print(
            f"| {name_of(device)} | `{config}` | {auroc} in {seconds} s | {figures} |", flush=True
        )


if __name__ == "__main__":
    main()
