"""Loads the data sets that are given by name: the digits, and those of torchvision."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from openset.data.sample import Array, Sample
from openset.errors import OpenSetError

DIGITS = "builtin:digits"
_TORCHVISION = "torchvision:"
_TORCHVISION_SETS = ("MNIST", "FashionMNIST", "EMNIST", "CIFAR10", "CIFAR100", "SVHN")


def is_named_set(data: object) -> bool:
    return isinstance(data, str) and data.startswith(("builtin:", _TORCHVISION))


def check_name(name: str) -> str:
    """The name in its usual spelling."""
    names = [DIGITS, *(_TORCHVISION + known for known in _TORCHVISION_SETS)]
    for known in names:
        if known.casefold() == name.casefold():
            return known
    raise OpenSetError(f"there is no data set {name}; choose from {', '.join(names)}")


def read_named_set(name: str, root: Path, *, test: bool) -> list[Sample]:
    name = check_name(name)
    if name == DIGITS:
        images, labels = digit_images()
    else:
        images, labels = _torchvision(name.removeprefix(_TORCHVISION), root, test=test)
    return [Sample(row, image, labels[row]) for row, image in enumerate(images)]


def digit_images() -> tuple[Array, list[str]]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = np.round(digits.images * 255 / 16).astype(np.uint8)
    return images, [str(target) for target in digits.target]


def _torchvision(name: str, root: Path, *, test: bool) -> tuple[Array, list[str]]:
    from torchvision import datasets

    part: dict[str, Any] = {"train": not test}
    if name == "SVHN":
        part = {"split": "test" if test else "train"}
    elif name == "EMNIST":
        part["split"] = "balanced"
    try:
        with redirect_stdout(sys.stderr):
            dataset = getattr(datasets, name)(str(root), download=True, **part)
    except (OSError, RuntimeError) as error:
        cause = str(error).strip().splitlines()[-1]
        raise OpenSetError(
            f"{name} is not under {root} and could not be downloaded ({cause}); "
            "point --data-root at a copy"
        ) from error

    images = np.asarray(dataset.data)
    if name == "SVHN":
        return images.transpose(0, 2, 3, 1), [str(digit) for digit in dataset.labels]
    if name == "EMNIST":
        images = images.transpose(0, 2, 1)  # its files store each image transposed
    classes = [str(digit) for digit in range(10)] if name == "MNIST" else dataset.classes
    return images, [classes[target] for target in np.asarray(dataset.targets)]
