"""Turns the forms in which a Python program holds images, with or without labels, into samples."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from openset.data import named_sets
from openset.data.archives import File, Member, locate
from openset.data.folders import files_below, listing_once
from openset.data.images.boxes.annotation_files import YAML
from openset.data.images.boxes.cutting import as_cutouts
from openset.data.images.boxes.data_sets import has_box_list, read_detection_data
from openset.data.images.layouts.class_folders import FolderReader
from openset.data.images.layouts.lists import ImageList, read_list
from openset.data.images.layouts.paths import PathResolver, images_below, resolver_for
from openset.data.images.layouts.subsets import LIST_SUFFIXES, Subset, split_by_part
from openset.data.images.reading import as_source, is_in_memory
from openset.data.images.video.opening import Stream
from openset.data.names import as_text, clean
from openset.data.parquet import PARQUET
from openset.data.sample import Sample
from openset.data.sources import Data, is_frame, without_box
from openset.errors import OpenSetError
from openset.runtime.files import PATH_TYPES
from openset.runtime.messages import counted, listing, log

_FORMS = """\
An image is a path, bytes, an open file, a PIL image, an array or a tensor.
Labelled images are:
  a folder, an archive or a list of images, by its path
  (images, labels), or pairs of an image and its label
  a data frame or a dict of lists, with a column of images and one of labels
  a dict from each class to its images, or a dict or Series from each path to its label
  an ImageFolder, or another data set that gives an image and its label
A table of features is (X, y), or a data frame with label=COLUMN"""
_MAX_CHANNELS = 4
_ANNOTATIONS = (".json", ".csv", *YAML)


def iterate_inputs(given: Any, data_root: Path, *, grey: bool | None = False) -> Iterator[Sample]:
    """The samples of one input, of many, or of labelled data. `grey` is as in `Preprocessing`."""
    data = Data.of(given)
    if (table := as_image_list(data)) is not None:
        yield from as_cutouts(read_list(table, data, labelled=False))
        return
    is_alone = not isinstance(data.source, list | tuple) or len(data.source) == 1
    for row, (one, _) in enumerate(_pairs(data.source, grey)):
        yield from _boxes_in(one, data, is_alone=is_alone) or _samples_of(one, row, data, data_root)


@listing_once()
def _boxes_in(given: Any, data: Data, *, is_alone: bool) -> Sequence[Sample]:
    """Those of detection data, or the one box that the input names."""
    if not isinstance(given, PATH_TYPES) or named_sets.is_named_set(given):
        return []
    name, box = without_box(given)
    path = locate(name, data.encoding)
    if box:
        return as_cutouts([Sample(str(name), path, box=box)])
    # Among other inputs, the annotation of one picture is there because of `folder/*`.
    suffixes = (*_ANNOTATIONS, ".xml", ".txt") if is_alone else _ANNOTATIONS
    if not (_is_folder(path) or (path.suffix.lower() in suffixes and path.is_file())):
        return []
    subsets = read_detection_data(path, data)
    if (
        not subsets
        and data.layout in (None, "boxes")
        and path.is_dir()
        and has_box_list(path, data)
    ):
        subsets = [s for s in FolderReader(data, ()).read(path) if s.samples and s.samples[0].box]
    for warning in (warning for subset in subsets for warning in subset.warnings):
        log.warning("%s", warning)
    boxes = [replace(one, label="") for subset in subsets for one in subset.samples]
    if boxes and path.is_dir():
        marked = {one.source.stem for one in boxes}
        others = [file.name for file in images_below(path) if file.stem not in marked]
        if len(others) > len(marked) and data.layout != "boxes":  # somebody has begun to label
            log.info("Few pictures have boxes. To judge only those boxes, pass --layout boxes.")
            return []
        if others:
            count, advice = counted(len(others), "file"), "--layout folders takes whole pictures"
            log.warning("Left out %s without boxes: %s; %s.", count, listing(others, 3), advice)
    return as_cutouts(boxes)


def read_in_memory(data: Data) -> list[Subset]:
    if (table := as_image_list(data)) is not None:
        samples = read_list(table, data, labelled=True)
        subsets = split_by_part(table, samples)
    else:
        samples = []
        # With as many labels as planes, a 3 x height x width array is three images.
        for row, (one, label) in enumerate(_pairs(data.source, grey=True)):
            if label is _NO_LABEL:
                raise OpenSetError(f"these images have no labels. {_FORMS}")
            found = _samples_of(one, row, data, Path("data"))
            samples += [replace(sample, label=clean(as_text(label))) for sample in found]
        subsets = [Subset(f"the {type(data.source).__name__}", samples, listed=True)]
    if not any(sample.label for sample in samples):
        raise OpenSetError(f"the data holds no labelled image. {_FORMS}")
    return subsets


_NO_LABEL = object()
Pairs = Iterator[tuple[Any, Any]]


def _pairs(given: Any, grey: bool | None) -> Pairs:
    """Each input with its label, or with `_NO_LABEL`."""
    if _is_batch(given, grey):
        return ((one, _NO_LABEL) for one in given)
    if _is_input(given):
        return iter([(given, _NO_LABEL)])
    if isinstance(given, tuple | list) and len(given) == 2 and _are_labels(given[1], given[0]):
        if len(given[0]) != len(given[1]):
            raise OpenSetError(f"there are {len(given[0])} images, but {len(given[1])} labels")
        return zip(*given, strict=True)
    if (files := _files_of(given)) is not None:
        return iter(files)
    if hasattr(given, "items"):  # a dict or a Series
        numbered = not isinstance(given, Mapping)
        return chain.from_iterable(
            _pairs_of_entry(*item, numbered=numbered) for item in given.items()
        )
    if hasattr(given, "datasets"):  # a ConcatDataset, whose parts number their classes apart
        return chain.from_iterable(_pairs(one, grey) for one in given.datasets)
    whole = getattr(given, "dataset", given) if hasattr(given, "indices") else given
    if not isinstance(given, Iterable):
        if not (isinstance(given, Sized) and hasattr(given, "__getitem__")):
            raise _unsupported(given)
        given = map(given.__getitem__, range(len(given)))
    names = getattr(getattr(whole, "dataset", whole), "classes", None)
    return chain.from_iterable(_pairs_of_item(item, names) for item in given)


def _files_of(dataset: Any) -> list[tuple[Any, str]] | None:
    """The files and labels of an ImageFolder. Its transforms are skipped: the model has its own."""
    if hasattr(dataset, "samples") and hasattr(dataset, "classes"):
        return [(path, dataset.classes[number]) for path, number in dataset.samples]
    if hasattr(dataset, "indices") and (files := _files_of(getattr(dataset, "dataset", None))):
        return [files[row] for row in dataset.indices]
    parts = [_files_of(one) for one in getattr(dataset, "datasets", ())]
    return [file for part in parts for file in part or ()] if parts and all(parts) else None


def _pairs_of_entry(key: Any, value: Any, *, numbered: bool) -> Pairs:
    if _is_file(key) and _is_label(value):
        return iter([(key, value)])
    label = _NO_LABEL if numbered and isinstance(key, int) else key
    return ((one, label) for one, _ in _pairs(value, False))


def _pairs_of_item(item: Any, names: Sequence[str] | None) -> Pairs:
    """An item is an input, a pair, or a loader's batch. `names` translates class numbers."""
    if _is_input(item):
        yield item, _NO_LABEL
    elif isinstance(item, tuple | list) and len(item) == 2:
        for one, label in zip(*item, strict=True) if _are_labels(item[1], item[0]) else [item]:
            if not _is_label(label) or _is_file(label):
                raise _unsupported(item)
            yield one, names[int(label)] if names and not isinstance(label, str) else label
    else:
        raise _unsupported(item)


def as_image_list(data: Data) -> ImageList | None:
    """The data as an image list, if it is a data frame, a dict of columns or a list of records."""
    given = data.source
    if hasattr(given, "column_names"):  # a Hugging Face data set, which numbers its classes
        names = {name: getattr(kind, "names", None) for name, kind in given.features.items()}
        given = {
            name: [(known[i] if i >= 0 else None) if known else i for i in given[name]]
            for name, known in names.items()
        }
    elif isinstance(given, list | tuple) and given and all(isinstance(r, Mapping) for r in given):
        given = {name: [record.get(name) for record in given] for name in given[0]}
    elif not is_frame(given) and not (isinstance(given, Mapping) and _has_columns(given)):
        return None
    names = given.columns if is_frame(given) else given
    columns: list[Sequence[Any]] = [[*map(_cell, given[name])] for name in names]
    if len(set(map(len, columns))) > 1:
        raise OpenSetError("the columns of the data differ in their number of rows")
    resolver = resolver_for(Path(), data, search=False)
    return ImageList("the data frame", [*map(str, names)], columns, resolver)


def _cell(value: Any) -> Any:
    """Hugging Face's Parquet files hold an image as its bytes, or else its path."""
    return value.get("bytes") or value.get("path") if isinstance(value, Mapping) else value


def _has_columns(given: Mapping[Any, Any]) -> bool:
    """Whether a dict holds columns, and not a list of images for each class."""
    if not all(_is_sequence(cells) for cells in given.values()):
        return False

    firsts = [next(iter(cells)) for cells in given.values() if len(cells)]
    if all(is_in_memory(cell) or _is_file(cell) for cell in firsts):
        return False
    are_paths = all(
        is_in_memory(cell) or re.search(r"/|\\|\.[a-zA-Z]", str(cell)) for cell in firsts
    )
    return not are_paths or "label" in given


def _samples_of(given: Any, row: int, data: Data, data_root: Path) -> Iterator[Sample]:
    if named_sets.is_named_set(given):
        yield from named_sets.read_named_set(given, data_root, test=True)
    elif isinstance(given, Stream):
        yield Sample(repr(given), given)
    elif is_in_memory(given):
        yield Sample(row, as_source(given))
    elif not isinstance(given, PATH_TYPES):
        raise _unsupported(given)
    elif _is_folder(path := locate(given, data.encoding)):
        for file in files_below(path):
            if (name := str(file)).lower().endswith(PARQUET):
                yield from _images_in_shard(file, data)
            else:
                yield Sample(name, file)
    elif path.suffix.lower() in LIST_SUFFIXES and path.is_file():
        try:
            table = ImageList.from_file(path, data)
            yield from as_cutouts(read_list(table, data, labelled=False))
        except OpenSetError:
            if path.suffix.lower() in (".csv", ".tsv", PARQUET):
                raise
            yield Sample(str(given), path)  # such as a README from `folder/*`; it is unreadable
    else:
        yield Sample(str(given), path)


def _images_in_shard(file: File, data: Data) -> list[Sample]:
    """The images that a Parquet file holds. Images that it only names are read from the folder."""
    try:
        table = ImageList.from_file(file, data, PathResolver(file.parent, search=False))
        if any(isinstance(cells[0], Member) for cells in table.columns if cells):
            return [*as_cutouts(read_list(table, data, labelled=False))]
    except OpenSetError as error:
        log.warning("%s.", error)
    return [Sample(str(file), file)]


def _is_input(value: Any) -> bool:
    return isinstance(value, (*PATH_TYPES, Stream)) or is_in_memory(value)


def _is_sequence(value: Any) -> bool:
    is_sized = isinstance(value, Sized) and getattr(value, "ndim", 1) > 0
    return is_sized and not isinstance(value, str | bytes | Mapping)


def _is_label(value: Any) -> bool:
    is_scalar = isinstance(value, str | int | float) or not getattr(value, "ndim", 1)
    return is_scalar or value is None or type(value).__name__ in ("bytes_", "NAType")


def _are_labels(labels: Any, images: Any) -> bool:
    if not (_is_sequence(images) and _is_sequence(labels)):
        return False
    if hasattr(labels, "ndim") and labels.ndim > 1:
        return tuple(labels.shape[1:]) == (1,) and not is_frame(labels)  # as Keras gives them
    # Two pairs of a path and its label also look like paths and labels.
    return all(map(_is_label, labels)) and not _is_file(next(iter(labels), None))


def _is_folder(path: File) -> bool:
    # `Path.is_dir` raises for a name that is too long, such as a picture in base64.
    return os.path.isdir(path) if isinstance(path, Path) else path.is_dir()  # noqa: PTH112


def _is_file(value: Any) -> bool:
    return isinstance(value, PATH_TYPES) and PathResolver(Path()).is_path(str(value))


def _is_batch(value: Any, grey: bool | None) -> bool:
    """Whether an array holds several images. Up to four planes may also be one image's channels."""
    shape: Sequence[int] = getattr(value, "shape", [])
    if len(shape) != 3 or shape[2] <= _MAX_CHANNELS:
        return len(shape) == 4
    if grey is None and 1 < shape[0] <= _MAX_CHANNELS:
        log.warning("Taking %d x %d x %d as one picture; give several as a list.", *shape)
    return shape[0] > _MAX_CHANNELS or bool(grey)


def _unsupported(value: Any) -> OpenSetError:
    return OpenSetError(f"{type(value).__name__} is no form of input. {_FORMS}")
