"""Turns each form of DATA into labelled samples."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from PIL import Image

from openset.data import named_sets
from openset.data.folders import entries, files_below, subfolders
from openset.data.frames import FRAME_SUFFIXES
from openset.data.names import clean
from openset.data.sample import Sample
from openset.data.tables import TABLE_SUFFIXES, open_table
from openset.errors import MissingColumnError, OpenSetError
from openset.files import StrPath
from openset.messages import counted, listing, log

Part = Literal["train", "test"]
_TEST_FOLDERS = ("test", "val", "valid", "validation")


def check_data(data: StrPath) -> None:
    """Refuse a DATA that does not exist, without reading it."""
    if named_sets.is_named_set(data):
        named_sets.check_name(str(data))
    elif not Path(data).exists():
        raise OpenSetError(f"there is no file or folder {data}")
    elif not Path(data).is_dir() and Path(data).suffix.lower() not in FRAME_SUFFIXES:
        raise OpenSetError(f"{data} is neither a folder of class folders nor a table")


def has_test_part(data: StrPath) -> bool:
    if named_sets.is_named_set(data):
        return named_sets.has_test_part(named_sets.check_name(str(data)))
    return Path(data).is_dir() and "test" in _parts(Path(data))


def read_samples(data: StrPath, part: Part, data_root: Path) -> list[Sample]:
    """The samples of one part of DATA, or all of them where it has no such part."""
    check_data(data)
    if named_sets.is_named_set(data):
        return named_sets.read_named_set(str(data), data_root, test=part == "test")
    path = Path(data)
    if path.is_dir():
        parts = _parts(path)
        path = parts.get(part, parts.get("train", path))
        samples = _read_class_folders(path)
    elif path.suffix.lower() not in TABLE_SUFFIXES:
        raise OpenSetError(
            f"{path} is a table of features, which is trained on with --label COLUMN"
        )
    else:
        samples = list(read_manifest(path, labelled=True))
    if not samples:
        raise OpenSetError(f"{path} holds no images")
    return samples


def read_manifest(path: Path, *, labelled: bool) -> Iterator[Sample]:
    """The rows of a CSV with `path`, `label` and optionally `group`."""
    try:
        table = open_table(path, ["path", "label"] if labelled else ["path"])
    except MissingColumnError as error:
        raise OpenSetError(
            f"{error}. A table of features is trained on with --label COLUMN"
        ) from None
    columns = [table.find(name) for name in ("path", "label", "group")]
    for line, cells in table.rows():
        file, label, group = ("" if column is None else cells[column] for column in columns)
        if not file or (labelled and not label):
            raise OpenSetError(f"{path}, line {line}: the {'label' if file else 'path'} is empty")
        image = path.parent / file.replace("\\", "/")
        yield Sample(str(image), image, clean(label), clean(group))


def _parts(folder: Path) -> dict[Part, Path]:
    """`train` is a part only if it holds class folders: it is also a vehicle."""
    inside = {child.name.casefold(): child for child in subfolders(folder)}
    tests = [inside[name] for name in _TEST_FOLDERS if name in inside]
    if "train" not in inside or not subfolders(inside["train"]):
        return {}
    if not tests and any(_holds_images(child) for name, child in inside.items() if name != "train"):
        log.warning(
            "Taking %s as one class, because the folders beside it hold images.", inside["train"]
        )
        return {}
    labelled = [test for test in tests if subfolders(test)]
    return (
        {"train": inside["train"], "test": labelled[0]} if labelled else {"train": inside["train"]}
    )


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
