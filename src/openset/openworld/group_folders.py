"""The folder that `discover` writes: a folder of copies per group, to be renamed and learned."""

import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image

from openset.classifier import OpenSetClassifier
from openset.data.images import read_pixels
from openset.data.names import folded
from openset.data.preprocessing import Preprocessing
from openset.data.records import cells_of
from openset.data.sample import Sample
from openset.errors import OpenSetError
from openset.files import PATH_TYPES, atomic_write
from openset.prediction import write_csv

STRAYS = "strays"
_GENERATED = re.compile(rf"group-\d+|{STRAYS}")
_MAX_STEM = 50  # characters; at four bytes each, a name still fits any file system


def group_name(number: int, count: int) -> str:
    return f"group-{number + 1:0{max(2, len(str(count)))}}"


def is_generated(name: str) -> bool:
    return _GENERATED.fullmatch(name) is not None


def check_holds_no_input(folder: Path, inputs: Iterable[object]) -> None:
    target = folder.resolve()
    if target.exists():
        for given in inputs:
            if isinstance(given, PATH_TYPES) and Path(given).resolve().is_relative_to(target):
                raise OpenSetError(f"{folder} holds the input {given}; write somewhere else")


def write_groups(
    folder: Path, samples: Sequence[Sample], groups: Sequence[str | None], model: OpenSetClassifier
) -> None:
    """Replaces an earlier run's groups, except those that have been renamed."""
    for earlier in folder.glob("*/"):
        if is_generated(earlier.name) and earlier.is_dir():
            shutil.rmtree(earlier)
    places = [folder / (group or STRAYS) for group in groups]
    if model.columns:
        _write_rows(samples, places, [column.name for column in model.columns])
    else:
        _copy_images(samples, places, model.preprocessing)
    with atomic_write(folder / "groups.csv", text=True) as out:
        rows = ({"input": s.name, "group": group} for s, group in zip(samples, groups, strict=True))
        write_csv(rows, ("input", "group"), out)


def _write_rows(samples: Sequence[Sample], places: Sequence[Path], columns: list[str]) -> None:
    rows = defaultdict(list)
    for sample, place in zip(samples, places, strict=True):
        rows[place].append(dict(zip(columns, cells_of(sample), strict=True)))
    for place, members in rows.items():
        with atomic_write(place / f"{place.name}.csv", text=True) as out:
            write_csv(members, columns, out)


def _copy_images(
    samples: Sequence[Sample], places: Sequence[Path], preprocessing: Preprocessing
) -> None:
    # Unique over all groups, so that the user can merge folders.
    taken: set[str] = set()
    for sample, place in zip(samples, places, strict=True):
        place.mkdir(parents=True, exist_ok=True)
        target = place / _unique_name(sample, taken)
        if isinstance(sample.source, Path):
            shutil.copyfile(sample.source, target)
        else:
            Image.fromarray(read_pixels(sample.source, preprocessing)).save(target)


def _unique_name(sample: Sample, taken: set[str]) -> str:
    original = sample.source if isinstance(sample.source, Path) else Path(f"{sample.name}.png")
    # A leading dot would hide the copy from `learn`.
    stem = original.stem.lstrip(".")[:_MAX_STEM] or "image"
    name, number = stem + original.suffix, len(taken)
    while folded(name) in taken:
        number += 1
        name = f"{stem}-{number}{original.suffix}"
    taken.add(folded(name))
    return name
