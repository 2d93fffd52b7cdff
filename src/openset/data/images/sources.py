"""Turns each form of DATA into labelled samples of images, and says what it found."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from openset.data import named_sets
from openset.data.archives import ARCHIVE_SUFFIXES, File, locate
from openset.data.folders import files_below
from openset.data.images.inputs import as_listing, labelled_objects
from openset.data.images.layouts.lists import Listing, features_among, has_only_images, read_list
from openset.data.images.layouts.masks import masks_among
from openset.data.images.layouts.portions import (
    LIST_SUFFIXES,
    Portion,
    finder_for,
    split_list,
)
from openset.data.images.layouts.shards import part_of, read_shards
from openset.data.images.layouts.tree import FolderReader
from openset.data.labels import as_classes
from openset.data.modality import Part
from openset.data.names import natural_order
from openset.data.parquet import PARQUET
from openset.data.sample import Sample
from openset.data.sheets import JSON_SUFFIXES, TABLE_SUFFIXES, open_sheet, text_of
from openset.data.sources import Data, check_data, check_not_pointer
from openset.errors import OpenSetError
from openset.runtime.files import PATH_TYPES
from openset.runtime.messages import counted, listing, log

_DATA_SUFFIXES = (*ARCHIVE_SUFFIXES, *TABLE_SUFFIXES, *JSON_SUFFIXES)


def read_samples(
    given: Any, part: Part, data_root: Path, known: Collection[str] = ()
) -> list[Sample]:
    """The samples of one part of DATA, or all of them where it has no such part.

    `known` are the classes of the model that they are for.
    """
    data = Data.of(given)
    if named_sets.is_named_set(data.source):
        samples = named_sets.read_named_set(data.source, data_root, test=part == "test")
        return as_classes(samples, data, known, "image", folders=False)
    portions = _portions(data, known)
    chosen = _choose(portions, part)
    if not chosen.listed:
        _leave_out_masks(chosen)
    lines = [_describe(portion, portion is chosen) for portion in portions]
    log.info("Found:\n  %s" if lines[1:] else "Found %s", "\n  ".join(lines))
    for warning in chosen.warnings:
        log.warning("%s", warning)

    samples = [sample for sample in chosen.samples if sample.label]
    if blank := [sample.name for sample in chosen.samples if not sample.label]:
        log.warning(
            "Left out %s without a label: %s.", counted(len(blank), "image"), listing(blank)
        )
    samples = as_classes(samples, data, known, "image", folders=not chosen.listed)
    if chosen.listed and part == "train":
        # As class folders would give them: the order decides the folds, and shows videos.
        samples.sort(key=lambda s: (natural_order(s.label), natural_order(str(s.name))))
    return samples


def has_test_part(given: Any) -> bool:
    data = Data.of(given)
    if named_sets.is_named_set(data.source):
        return named_sets.check_name(data.source) != named_sets.DIGITS
    portions = _portions(data, ())
    return _choose(portions, "test") is not _choose(portions, "train")


def lists_only_images(data: Data, label: str) -> bool:
    """Whether what was given as a table has no features, but a column that names images."""
    try:
        if not isinstance(data.source, PATH_TYPES):
            table = as_listing(data)
        else:
            if (path := locate(data.source, data.encoding)).is_dir():
                path = next(_shards_in(path), path)
            if not (path.is_file() and path.suffix.lower() in LIST_SUFFIXES):
                return False
            # Before anything is searched for: a table's folder may be the whole disk.
            columns = open_sheet(path, [label], (), data.encoding).columns
            if len(features_among(columns, label)) != 1:
                return False
            table = Listing.from_file(path, finder_for(path.parent, data), data)
        return table is not None and has_only_images(table, data, label)
    except OpenSetError:
        return False


def _portions(data: Data, known: Collection[str]) -> list[Portion]:
    portions = _as_labelled(data, known)
    for portion in portions:
        portion.clear_unlabelled(data, known)
    if not any(portion.classes for portion in portions):
        found = "; ".join(map(_describe, portions))
        raise OpenSetError(f"no image has a class: {found}")
    return portions


def _as_labelled(data: Data, known: Collection[str]) -> list[Portion]:
    if not isinstance(data.source, PATH_TYPES):
        return labelled_objects(data)
    check_data(data.source, data.encoding)
    path = locate(data.source, data.encoding)
    if path.is_dir():
        return _in_folder(path, data, known)
    if path.suffix.lower() not in LIST_SUFFIXES:
        raise OpenSetError(f"{path} is a table of features; train on it with --label COLUMN")
    table = Listing.from_file(path, finder_for(path.parent, data), data)
    samples = read_list(table, data, labelled=True)
    if not any(sample.label for sample in samples):
        raise OpenSetError(f"{table.where(0)}: the label is empty")
    return split_list(table, samples, [None] * len(samples))


def _in_folder(folder: File, data: Data, known: Collection[str]) -> list[Portion]:
    portions = FolderReader(data, known).read(folder)
    classes = set().union(*(portion.classes for portion in portions))
    if len(classes) < 2:  # one may be the pictures of a README
        shards = list(_shards_in(folder))
        if shards and (not classes or any(part_of(shard, folder) for shard in shards)):
            return read_shards(shards, folder, data)
    if not classes:
        raise _nothing_labelled(folder, portions, data)
    return portions


def _shards_in(folder: File) -> Iterator[File]:
    return (file for file in files_below(folder) if file.suffix.lower() == PARQUET)


def _leave_out_masks(portion: Portion) -> None:
    if masks := masks_among([sample for sample in portion.samples if sample.label]):
        names = listing((sample.name for sample in portion.samples if sample.source in masks), 5)
        portion.warnings.append(f"Left out {counted(len(masks), 'mask')} of other images: {names}.")
        portion.samples = [sample for sample in portion.samples if sample.source not in masks]


def _choose(portions: list[Portion], part: Part) -> Portion:
    labelled = [portion for portion in portions if portion.classes]
    if len(labelled) == 1:
        if part == "train" and portions[1:] and labelled[0].kind not in (None, "training"):
            raise _no_single_training_part(portions)
        return labelled[0]
    training = [portion for portion in labelled if portion.kind == "training"]
    training = training or [portion for portion in labelled if portion.kind is None]
    tests = [p for kind in ("test", "validation") for p in labelled if p.kind == kind]
    if part == "test" and tests:
        # `test/unknown/` is how images without labels are often published.
        classes = set().union(*(portion.classes for portion in training))
        return next((test for test in tests if test.classes & classes), tests[0])
    if len(training) != 1:
        raise _no_single_training_part(portions)
    return training[0]


def _describe(portion: Portion, is_used: bool = False) -> str:
    count, classes = counted(len(portion.samples), "image"), len(portion.classes)
    labels = f"of {counted(classes, 'class')}" if classes else "without labels"
    if portion.kind is None:
        return f"{portion.origin}: {count} {labels}"
    return f"{portion.origin}: {count} {labels}, {portion.kind} part{' (used)' * is_used}"


def _no_single_training_part(portions: list[Portion]) -> OpenSetError:
    found = "\n  ".join(map(_describe, portions))
    advice = "Give the folder or list that you mean as DATA, or pass --layout classes"
    return OpenSetError(f"the data has no single labelled training part:\n  {found}\n{advice}")


def _nothing_labelled(folder: File, portions: list[Portion], data: Data) -> OpenSetError:
    files = list(files_below(folder))
    lists = [file for file in files if file.suffix.lower() in LIST_SUFFIXES]
    for file in (f for f in files if f.name.lower().endswith(_DATA_SUFFIXES)):
        check_not_pointer(file)
    for file in (one for one in lists if one.suffix.lower() in (".txt", *JSON_SUFFIXES)):
        if "readme" not in file.name.lower():
            text_of(file, data.encoding)  # with an unknown encoding, it was passed by as a note
    if any(file.suffix.lower() in (".dcm", ".dicom") for file in files):
        return OpenSetError(
            f"{folder} holds DICOM files; convert them to PNG or TIFF, in a folder for each class"
        )
    why = f" To see why a list does not serve, give it as DATA: {listing(lists, 4)}." * bool(lists)
    if not any(portion.samples for portion in portions):
        return OpenSetError(
            f"{folder} has no class folders, and holds no images. Unpack any archives in it, or "
            f"train on a table of features with --label COLUMN.{why}"
        )
    return OpenSetError(
        f"{folder} has no class folders, and no list of labels:\n  "
        + "\n  ".join(map(_describe, portions))
        + "\nPut each class's images in a folder of its name. If the folders directly inside are "
        f"the classes, pass --layout classes.{why}"
    )
