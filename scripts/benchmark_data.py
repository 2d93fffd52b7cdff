"""What the benchmark scripts share: their arguments, class lists and tables."""

import argparse
import csv
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from openset.runtime.allocator import keep_freed_memory

CONFIGS = Path(__file__).parent.parent / "configs"
Figures = Mapping[str, Mapping[str, float]]  # by row, then by column


def run_parts(description: str | None, parts: Mapping[str, Callable[[Path], None]]) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("root", type=Path, help="the folder that holds the data sets")
    parser.add_argument("parts", nargs="+", choices=list(parts))
    arguments = parser.parse_args()
    keep_freed_memory()  # as the command does
    for name in arguments.parts:
        print(f"\n{name}", flush=True)
        parts[name](arguments.root.absolute())


def known_classes(name: str) -> list[list[str]]:
    """`SPLITS=2` in the environment runs only the first two, and `SPLITS=2:5` the last three."""
    lists = json.loads((CONFIGS / "splits" / f"{name}.json").read_text())
    return list(lists[slice(*map(int, os.environ.get("SPLITS", str(len(lists))).split(":")))])


def images(folder: Path, classes: Iterable[str] | None = None) -> list[Path]:
    names = sorted(child.name for child in folder.iterdir()) if classes is None else classes
    return [file for name in names for file in sorted((folder / name).iterdir())]


def other_classes(folder: Path, known: Sequence[str]) -> list[str]:
    return sorted({child.name for child in folder.iterdir()} - set(known))


def write_list(path: Path, files: Iterable[Path]) -> Path:
    """A CSV of images that are labelled by their folders."""
    with path.open("w", newline="", encoding="utf-8") as out:
        csv.writer(out).writerows(
            [("path", "label"), *((file, file.parent.name) for file in files)]
        )
    return path


def print_means(splits: Sequence[Figures]) -> None:
    """Each figure's mean, then its value in each split."""
    for row, columns in splits[0].items():
        for column in columns:
            values = [split[row][column] for split in splits]
            each = ", ".join(f"{value:.3f}" for value in values)
            print(f"| {row} | {column} | {np.mean(values):.3f} | {each} |", flush=True)


def subset_of(data: Path, folder: Path, test_per_class: int, train_per_class: int = 0) -> Path:
    """Links to the first images of each class, or with 0 to all."""
    for part, count in (("train", train_per_class), ("test", test_per_class)):
        if not count:
            (folder / part).symlink_to(data / part)
        for source in (data / part).iterdir() if count else []:
            (folder / part / source.name).mkdir(parents=True)
            for file in sorted(source.iterdir())[:count]:
                (folder / part / source.name / file.name).symlink_to(file)
    return folder
