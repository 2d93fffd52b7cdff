"""Speed on the CPU, as ratios within one run: python scripts/benchmark_speed.py ROOT PART...

ROOT holds grocery/. It needs the benchmark extra.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import timm
import torch
from baseline_predict import load_baseline
from benchmark_data import images, known_classes, run_parts
from PIL import Image
from pytorch_ood.detector import OpenMax
from sklearn.metrics import roc_auc_score

import openset
from openset.config.options import OpenMaxOptions
from openset.stages.heads.openmax import OpenMaxHead
from openset.stages.stage import Task
from openset.vectors.geometry import in_chunks

PHOTOS = 160
LARGE_PHOTOS = 64
MANY_PHOTOS = 1200


def seconds(work: Callable[..., object], *arguments: object, repeats: int = 1) -> float:
    """The best of the repeats."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def python(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


@torch.no_grad()
def openmax(root: Path) -> None:
    torch.manual_seed(0)
    labels = torch.arange(103_000) % 6
    logits = torch.randn(len(labels), 6) + 5 * torch.eye(6)[labels]
    theirs = OpenMax(None, alpha=6).fit_logits(logits[:3000], labels[:3000])
    # The published rule, which revises every class as theirs does, on the same logits.
    ours = OpenMaxHead(Task(6, 6, published=True, trained_layer=True), OpenMaxOptions())
    ours.linear.load_state_dict({"weight": torch.eye(6), "bias": torch.zeros(6)})
    ours.fit(logits[:3000], labels[:3000])
    fast = seconds(in_chunks, lambda rows: ours(rows).score, logits[3000:], repeats=3)
    slow = seconds(theirs.predict_logits, logits[3000:])
    print(f"100,000 rows: {fast:.3f} s against {slow:.1f} s, {slow / fast:.0f} times")


def retrain(root: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["OPENSET_CACHE"] = folder
        command = [
            "-m",
            "openset",
            "train",
            root / "grocery",
            "--known",
            ",".join(known_classes("grocery")[0]),
        ]
        first = seconds(python, *command, "-o", f"{folder}/first.ckpt")
        second = seconds(python, *command, "--head", "openmax", "-o", f"{folder}/second.ckpt")
        del os.environ["OPENSET_CACHE"]
    print(f"first run {first:.0f} s, another head {second:.0f} s: {second / first:.2f}")


def save_baseline(model: openset.OpenSetClassifier, path: Path) -> None:
    name, steps = model.config.backbone, model.modality.preprocessing
    network = timm.create_model(name, pretrained=True, num_classes=len(model.classes))
    network.get_classifier().load_state_dict(model.pipeline.head.linear.state_dict())
    torch.save(
        {
            "name": name,
            "classes": len(model.classes),
            "state": network.state_dict(),
            "size": steps.size,
            "mean": steps.mean,
            "std": steps.std,
        },
        path,
    )


def write_photo_folders(files: list[Path], folder: Path) -> None:
    """The 12-megapixel photos are enlarged, with grain, to the 3 MB or so of a phone's."""
    for name in ("small", "large", "one"):
        (folder / name / "photos").mkdir(parents=True)
    shutil.copy(files[0], folder / "one" / "photos")
    grain = np.random.default_rng(0).integers(-7, 8, (3000, 4000, 1), dtype=np.int16)
    for index, file in enumerate(files[:: len(files) // PHOTOS][:PHOTOS]):
        shutil.copy(file, folder / "small" / "photos" / f"{index}.jpg")
        if index < LARGE_PHOTOS:
            pixels = (np.asarray(Image.open(file).resize((4000, 3000))) + grain).clip(0, 255)
            Image.fromarray(pixels.astype(np.uint8)).save(
                folder / "large" / "photos" / f"{index}.jpg", quality=90
            )


def predict(root: Path) -> None:
    data, known = root / "grocery", known_classes("grocery")[0]
    model, files = openset.train(data, known=known, device="cpu"), images(data / "test")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_photo_folders(files, folder)
        save_baseline(model, folder / "baseline.pt")
        openset.export(model, folder / "float32.onnx")
        print(openset.export(model, folder / "int8.onnx", int8=True, data=data))
        int8 = openset.load(folder / "int8.onnx", device="cpu")
        runners = {
            "baseline": load_baseline(folder / "baseline.pt"),
            "checkpoint": model.predict,
            "ONNX": openset.load(folder / "float32.onnx", device="cpu").predict,
            "int8": int8.predict,
        }
        for photos, count in (("small", PHOTOS), ("large", LARGE_PHOTOS)):
            times = {}
            for title, run in runners.items():
                run(folder / "one")
                times[title] = seconds(run, folder / photos)
                rate, ratio = count / times[title], times["baseline"] / times[title]
                print(f"{photos}, {title}: {rate:.1f} a second, {ratio:.2f} times", flush=True)
            if photos == "small":
                batches = model.stored.embeddings[:count].split(model.batch_size)
                judging = sum(seconds(model.pipeline.judge, rows) for rows in batches)
                print(f"filter, head and calibration: {judging / times['checkpoint']:.2%}")

        script = Path(__file__).with_name("baseline_predict.py")
        slow = seconds(python, script, folder / "baseline.pt", folder / "one", repeats=2)
        fast = seconds(
            python, "-m", "openset", "predict", folder / "float32.onnx", folder / "one", repeats=2
        )
        print(f"cold start: {fast:.2f} s against {slow:.2f} s, {fast / slow:.2f}")

        for title, predictions in (
            ("float32", openset.evaluate(model, data).predictions),
            ("int8", int8.predict(files)),
        ):
            unknown = np.array([Path(p.input).parent.name not in known for p in predictions])
            rejected = np.array([p.status == "unknown" for p in predictions])
            auroc = roc_auc_score(unknown, [p.score for p in predictions])
            print(f"{title}: AUROC {auroc:.4f}, knowns rejected {rejected[~unknown].mean():.3f}")


def processes(root: Path) -> None:
    """From start to end, with the imports and the loading."""
    data, script = root / "grocery", Path(__file__).with_name("baseline_predict.py")
    model, files = openset.train(data, known=known_classes("grocery")[0]), images(data / "test")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "all" / "photos").mkdir(parents=True)
        for index, file in enumerate(files[:MANY_PHOTOS]):
            shutil.copy(file, folder / "all" / "photos" / f"{index}.jpg")
        save_baseline(model, folder / "baseline.pt")
        model.save(folder / "model.ckpt")
        slow = seconds(python, script, folder / "baseline.pt", folder / "all")
        fast = seconds(python, "-m", "openset", "predict", folder / "model.ckpt", folder / "all")
    print(f"{MANY_PHOTOS} photos: {fast:.0f} s against {slow:.0f} s, {slow / fast:.2f} times")


if __name__ == "__main__":
    run_parts(__doc__, {part.__name__: part for part in (openmax, predict, processes, retrain)})
