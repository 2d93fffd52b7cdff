"""Data sets that the benchmarks make from others, once, under ROOT/made."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance
from torchvision.datasets import MNIST

BURST_LENGTHS = [100, 30, *[10] * 5, *[3] * 10]  # of each class
_COUNTS = {"train": 200, "test": 100}  # of each class


def _made(root: Path, name: str, write: Callable[[Path], None]) -> Path:
    folder = root / "made" / name
    if not folder.exists():
        unfinished = folder.with_suffix(".part")
        write(unfinished)
        unfinished.rename(folder)
    return folder


def _classes(source: Path, target: Path) -> Iterator[tuple[list[Path], Path]]:
    """Each class's files, and its new folder."""
    for folder in sorted(source.iterdir()):
        (target / folder.name).mkdir(parents=True, exist_ok=True)
        yield sorted(folder.iterdir()), target / folder.name


def first_images(root: Path, name: str) -> Path:
    def write(target: Path) -> None:
        for part, count in _COUNTS.items():
            for files, folder in _classes(root / name / part, target / part):
                for file in files[:count]:
                    (folder / file.name).write_bytes(file.read_bytes())

    return _made(root, name, write)


def mnist_folders(root: Path) -> Path:
    def write(target: Path) -> None:
        for part, count in _COUNTS.items():
            digits = MNIST(root, train=part == "train")
            for digit in range(10):
                folder = target / part / str(digit)
                folder.mkdir(parents=True, exist_ok=True)
                for index, pixels in enumerate(digits.data[digits.targets == digit][:count]):
                    Image.fromarray(pixels.numpy()).save(folder / f"{index:03}.png")

    return _made(root, "mnist", write)


def darkened(root: Path, name: str) -> Path:
    """The test part, at a quarter of its brightness."""

    def write(target: Path) -> None:
        for files, folder in _classes(first_images(root, name) / "test", target / "test"):
            for file in files:
                ImageEnhance.Brightness(Image.open(file)).enhance(0.25).save(folder / file.name)

    return _made(root, f"{name}-dark", write)


def jittered(root: Path, name: str, *, video: bool) -> Path:
    """A burst of each first training image, and one frame of each test image.

    In a video the pose drifts from frame to frame. Otherwise each frame has a pose of its own.
    """

    def write(target: Path) -> None:
        rng = np.random.default_rng(0)
        for part, lengths in (("train", BURST_LENGTHS), ("test", [1] * _COUNTS["test"])):
            for files, folder in _classes(root / name / part, target / part):
                for file, length in zip(files, lengths, strict=False):
                    image, pose = Image.open(file).convert("RGB"), rng.uniform(-1, 1, 5)
                    for number in range(length):
                        _frame(image, *pose).save(
                            folder / f"{file.stem}-{number:03}.jpg", quality=90
                        )
                        drifted = np.clip(pose + rng.normal(0, 0.15, 5), -1, 1)
                        pose = drifted if video else rng.uniform(-1, 1, 5)

    return _made(root, f"{name}-{'filmed' if video else 'shaken'}", write)


def _frame(
    image: Image.Image, right: float, down: float, zoom: float, turn: float, light: float
) -> Image.Image:
    """From -1 to 1, these shift by 5%, zoom by 12%, turn by 8 degrees and brighten by 15%."""
    margin, (width, height) = 0.1 + 0.05 * zoom, image.size
    left, top = margin + 0.05 * right, margin + 0.05 * down
    box = np.array([left, top, left + 1 - 2 * margin, top + 1 - 2 * margin]).clip(0, 1)
    turned = image.rotate(8 * turn, Image.Resampling.BICUBIC)
    cropped = turned.resize(
        image.size, Image.Resampling.BICUBIC, tuple(box * ([width, height] * 2))
    )
    return ImageEnhance.Brightness(cropped).enhance(1 + 0.15 * light)
