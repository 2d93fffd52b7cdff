"""Turns each form of DATA into labelled samples of images."""

from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from openset.data import named_sets
from openset.data.csv_files import CSV_SUFFIXES, open_csv
from openset.data.folders import entries, files_below, subfolders
from openset.data.modality import Part
from openset.data.names import clean
from openset.data.sample import Sample
from openset.data.sources import check_data
from openset.errors import MissingColumnError, OpenSetError
from openset.runtime.files import StrPath
from openset.runtime.messages import counted, listing, log

_TEST_FOLDERS = ("test", "val", "valid", "validation")


def read_samples(data: StrPath, part: Part, data_root: Path) -> list[Sample]:
    """The samples of one part of DATA, or all of them where it has no such part."""
    check_data(data)
    if named_sets.is_named_set(data):
        return named_sets.read_named_set(str(data), data_root, test=part == "test")
    path = Path(data)
    if path.is_dir():
        parts = parts_of(path)
        path = parts.get(part, parts.get("train", path))
        samples = _read_class_folders(path)
    elif path.suffix.lower() not in CSV_SUFFIXES:
        raise OpenSetError(f"{path} is a table of features; train on it with --label COLUMN")
    else:
        samples = list(read_manifest(path, labelled=True))
    if not samples:
        raise OpenSetError(f"{path} holds no images")
    return samples


def read_manifest(path: Path, *, labelled: bool) -> Iterator[Sample]:
    """The rows of a CSV with `path`, `label` and optionally `group`."""
    try:
        table = open_csv(path, ["path", "label"] if labelled else ["path"])
    except MissingColumnError as error:
        raise OpenSetError(f"{error}. Train on a table of features with --label COLUMN") from None
    columns = [table.find(name) for name in ("path", "label", "group")]
    for line, cells in table.rows():
        file, label, group = ("" if column is None else cells[column] for column in columns)
        if not file or (labelled and not label):
            raise OpenSetError(f"{path}, line {line}: the {'label' if file else 'path'} is empty")
        image = path.parent / file.replace("\\", "/")
        yield Sample(str(image), image, clean(label), clean(group))


def parts_of(folder: Path) -> dict[Part, Path]:
    """`train` is a part only if it holds class folders: it is also a vehicle."""
    inside = {child.name.casefold(): child for child in subfolders(folder)}
    tests = [inside[name] for name in _TEST_FOLDERS if name in inside]
    if "train" not in inside or not subfolders(inside["train"]):
        return {}
    if not tests and any(_holds_images(child) for name, child in inside.items() if name != "train"):
        log.warning("Taking %s as one class: the folders beside it hold images.", inside["train"])
        return {}
    labelled = [test for test in tests if subfolders(test)]
    parts: dict[Part, Path] = {"train": inside["train"]}
    return parts | {"test": labelled[0]} if labelled else parts


def _looks_like_image(file: Path) -> bool:
    return file.suffix.lower() in Image.registered_extensions()


def _holds_images(folder: Path) -> bool:
    return any(map(_looks_like_image, files_below(folder)))


def _read_class_folders(root: Path) -> list[Sample]:
    folders = subfolders(root)
    if not folders:
        raise OpenSetError(f"{root} has no class folders; put each class's images in a folder")
    if loose := [
        entry.name for entry in entries(root) if entry.is_file() and _looks_like_image(entry)
    ]:
        log.warning(
            "Left out %s in no class folder: %s.", counted(len(loose), "file"), listing(loose)
        )

    # A link from one class into another must not relabel that class's images.
    class_folders = {folder.resolve() for folder in folders}
    samples, empty = [], []
    for folder in folders:
        label = clean(folder.name)
        found = [Sample(str(file), file, label) for file in files_below(folder, class_folders)]
        samples += found
        if not found:
            empty.append(label)
    if empty and samples:
        log.warning("Left out empty class folders: %s.", listing(empty))
    return samples
