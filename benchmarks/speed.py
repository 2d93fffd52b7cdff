"""Speed and memory on the CPU, and what the faster precisions cost."""

import csv
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image

import openset
from benchmarks.shared.baseline import load_baseline, save_baseline
from benchmarks.shared.data import Setup, labelled, measure
from benchmarks.shared.figures import Row
from benchmarks.shared.internals import forced_bfloat16
from benchmarks.shared.timing import python, timed

Runners = Mapping[str, Callable[[Path], object]]  # each predicts a folder
_DISTINCT_LARGE = 16  # making one takes half a second


def photo_folder(folder: Path, files: Sequence[Path], count: int, *, large: bool = False) -> Path:
    """A large photo is enlarged to 12 megapixels, with grain, and has the 3 MB of a phone's."""
    (folder / "photos").mkdir(parents=True)
    grain = np.random.default_rng(0).integers(-7, 8, (3000, 4000, 1), dtype=np.int16)
    for number, file in enumerate(islice(cycle(files[:: max(1, len(files) // count)]), count)):
        target = folder / f"photos/{number}.jpg"
        if not large:
            shutil.copyfile(file, target)
        elif number >= _DISTINCT_LARGE:
            shutil.copyfile(target.with_stem(str(number % _DISTINCT_LARGE)), target)
        else:
            pixels = (np.asarray(Image.open(file).resize((4000, 3000))) + grain).clip(0, 255)
            Image.fromarray(pixels.astype(np.uint8)).save(target, quality=90)
    return folder


def rates(
    runners: Runners, files: Sequence[Path], count: int, *, large: bool = False, turns: int = 3
) -> dict[str, float]:
    """The best of each runner. They take turns, so that a passing load does not favour one."""
    with tempfile.TemporaryDirectory() as name:
        folder = photo_folder(Path(name), files, count, large=large)
        times = [{k: timed(run, folder)[1] for k, run in runners.items()} for _ in range(turns)]
    return {title: count / min(turn[title] for turn in times) for title in runners}


def predicting(setup: Setup) -> Iterator[Row]:
    """The default backbone predicts 192 Grocery photos, and 32 that were enlarged to 12 megapixels.
    The baseline is plain PyTorch: a DataLoader, the same network, and the largest logit. It runs in
    float32, or with autocast and channels-last. A checkpoint runs in bfloat16 where the processor
    has it. A rate is the best of three runs. A cold start is a new process for one photo."""
    split = setup.splits("Grocery")[0]
    model, files = split.train(device="cpu"), split.files("test")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        paths = {"Checkpoint": "model.ckpt", "ONNX": "float32.onnx", "ONNX int8": "int8.onnx"}
        save_baseline(model, baseline := folder / "baseline.pt")
        model.save(folder / paths["Checkpoint"])
        openset.export(model, folder / paths["ONNX"])
        openset.export(model, folder / paths["ONNX int8"], int8=True, data=split.folder)

        runners = {k: openset.load(folder / v, device="cpu").predict for k, v in paths.items()}
        rounding = load_baseline(baseline, autocast=True)
        every: Runners = {
            "Baseline": load_baseline(baseline),
            "Baseline, autocast": rounding,
            **runners,
        }
        for size, count in (("256-pixel", 192), ("12-megapixel", 32)):
            for title, rate in rates(every, files, count, large=count == 32).items():
                yield {"Runner": title, f"{size} photos a second": rate}

        one = photo_folder(folder / "one", files, 1)
        commands = {k: ["openset", "predict", "--device=cpu", folder / v] for k, v in paths.items()}
        for title, command in {
            "Baseline": ["benchmarks.shared.baseline", baseline],
            **commands,
        }.items():
            yield {"Runner": title, "Cold start, seconds": python("-m", *command, one)[0]}


def precision(setup: Setup) -> Iterator[Row]:
    """A model with the default settings is made in each precision and used in each. The int8 export
    gets a new threshold from the training images. These figures are of the signs' first split
    alone."""
    split, is_rounded = setup.splits("Signs")[0], {"float32": False, "bfloat16": True}
    for made in is_rounded:
        with forced_bfloat16(is_rounded[made]):
            model = split.train(device="cpu")
        for used in is_rounded:
            with forced_bfloat16(is_rounded[used]):
                yield {"Made in": made, "Used in": used, **measure(model, split.folder)}
    with tempfile.TemporaryDirectory() as folder:
        file = f"{folder}/int8.onnx"
        openset.export(model, file, int8=True, with_examples=True, data=split.folder)
        yield {"Made in": made, "Used in": "int8", **measure(file, split.folder)}


def scale(setup: Setup) -> Iterator[Row]:
    """Each command is a new process, on CIFAR-10's training images and with `small-cnn`, which
    trains for one epoch. The times include the start of Python."""
    files = setup.splits("CIFAR-10, whole")[0].files("train")
    train = ["train", "--backbone=small-cnn", "--set=training.epochs=1", "--force", "-o"]
    with tempfile.TemporaryDirectory() as folder:
        # `evaluate` passes over training images, so it gets a model that has seen few.
        few, listed = f"{folder}/few.ckpt", Path(folder) / "list.csv"
        openset.train(labelled(files[1::250]), backbone="small-cnn", training={"epochs": 1}).save(
            few
        )
        for images in (files[::10], files):
            with listed.open("w", newline="", encoding="utf-8") as out:
                csv.writer(out).writerows([("path", "label"), *labelled(images)])
            for command in ([*train, f"{folder}/new.ckpt"], ["predict", few], ["evaluate", few]):
                seconds, peak = python("-m", "openset", *command, listed)
                labels = {"Command": f"`{command[0]}`", "Images": f"{len(images):,}"}
                yield {**labels, "Seconds": round(seconds), "Peak memory, GB": peak}
