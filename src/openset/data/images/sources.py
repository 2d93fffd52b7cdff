"""Turns each form of DATA into labelled samples of images, and logs what it found."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from openset.data import named_sets
from openset.data.archives import ARCHIVE_SUFFIXES, File, locate
from openset.data.folders import files_below, listing_once
from openset.data.images.boxes.annotation_files import YAML
from openset.data.images.boxes.cutting import as_cutouts
from openset.data.images.boxes.data_sets import read_detection_data
from openset.data.images.inputs import as_image_list, read_in_memory
from openset.data.images.layouts.class_folders import FolderReader
from openset.data.images.layouts.lists import ImageList, feature_columns, has_only_images, read_list
from openset.data.images.layouts.masks import find_masks
from openset.data.images.layouts.subsets import (
    LIST_SUFFIXES,
    Subset,
    part_of_shard,
    read_shards,
    split_by_part,
)
from openset.data.images.video.distinct import with_distinct_frames
from openset.data.labels import as_classes
from openset.data.modality import Part
from openset.data.names import in_order, natural_order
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
    subsets = _subsets(data, known)
    chosen = _subset_for(subsets, part)
    if not chosen.listed:
        _leave_out_masks(chosen)
    lines = [_describe(subset, subset is chosen) for subset in subsets]
    log.info("Found:\n  %s" if lines[1:] else "Found %s", "\n  ".join(lines))
    for warning in chosen.warnings:
        log.warning("%s", warning)

    samples = [sample for sample in chosen.samples if sample.label]
    if blank := [sample.name for sample in chosen.samples if not sample.label]:
        log.warning(
            "Left out %s without a label: %s.", counted(len(blank), "image"), listing(blank)
        )
    samples = with_distinct_frames(samples)
    samples = as_classes(samples, data, known, _noun(samples), folders=not chosen.listed)
    if any(sample.box for sample in samples):
        # The pictures' order reveals videos, and is then the same in every format.
        samples.sort(key=lambda sample: natural_order(str(sample.name)))
        return list(as_cutouts(samples, together=True))
    if chosen.listed and part != "test":
        # The order decides the folds and reveals videos, so it must be that of class folders.
        place = {label: row for row, label in enumerate(in_order(s.label for s in samples))}
        samples.sort(key=lambda s: (place[s.label], natural_order(str(s.name))))
    return samples


def has_test_part(given: Any) -> bool:
    data = Data.of(given)
    if named_sets.is_named_set(data.source):
        return named_sets.check_name(data.source) != named_sets.DIGITS
    subsets = _subsets(data, ())
    return _subset_for(subsets, "test") is not _subset_for(subsets, "train")


def has_validation_part(data: Data) -> bool:
    if named_sets.is_named_set(data.source):
        return False
    subsets = _subsets(data, ())
    return _subset_for(subsets, "validation") is not _subset_for(subsets, "train")


def lists_only_images(data: Data, label: str) -> bool:
    """Whether data that was given as a feature table has only a column of images and the label."""
    try:
        if not isinstance(data.source, PATH_TYPES):
            table = as_image_list(data)
        else:
            if (path := locate(data.source, data.encoding)).is_dir():
                path = next(_shards_in(path), path)
            if not (path.is_file() and path.suffix.lower() in LIST_SUFFIXES):
                return False
            # This comes before any search for images, since the table's folder may be a whole disk.
            columns = open_sheet(path, [label], (), data.encoding).columns
            if len(feature_columns(columns, label)) != 1:
                return False
            table = ImageList.from_file(path, data)
        return table is not None and has_only_images(table, data, label)
    except OpenSetError:
        return False


@listing_once()
def _subsets(data: Data, known: Collection[str]) -> list[Subset]:
    subsets = _read_subsets(data, known)
    if data.layout == "boxes" and not any(s.box for one in subsets for s in one.samples):
        raise OpenSetError("the data has no boxes in the form of COCO, YOLO, Pascal VOC or a list")
    for subset in subsets:
        subset.clear_unlabelled(data, known)
    if not any(subset.classes for subset in subsets):
        found = "; ".join(map(_describe, subsets))
        raise OpenSetError(f"no image has a class: {found}")
    return subsets


def _read_subsets(data: Data, known: Collection[str]) -> list[Subset]:
    if not isinstance(data.source, PATH_TYPES):
        return read_in_memory(data)
    check_data(data.source, data.encoding)
    path = locate(data.source, data.encoding)
    if subsets := read_detection_data(path, data):
        return subsets
    if path.is_dir():
        return _in_folder(path, data, known)
    if path.suffix.lower() in (".xml", *YAML):
        raise OpenSetError(f"{path} leads to no boxes in the form of Pascal VOC, CVAT or YOLO")
    if path.suffix.lower() not in LIST_SUFFIXES:
        raise OpenSetError(f"{path} is a table of features; train on it with --label COLUMN")
    table = ImageList.from_file(path, data)
    samples = read_list(table, data, labelled=True)
    if not any(sample.label for sample in samples):
        raise OpenSetError(f"{table.where(0)}: the label is empty")
    return split_by_part(table, samples)


def _in_folder(folder: File, data: Data, known: Collection[str]) -> list[Subset]:
    subsets = FolderReader(data, known).read(folder)
    classes = set().union(*(subset.classes for subset in subsets))
    if len(classes) < 2:  # a single class may just be the figures of a README
        shards = list(_shards_in(folder))
        if shards and (not classes or any(part_of_shard(shard, folder) for shard in shards)):
            return read_shards(shards, folder, data)
    if not classes:
        raise _nothing_labelled(folder, subsets, data)
    return subsets


def _shards_in(folder: File) -> Iterator[File]:
    return (file for file in files_below(folder) if file.suffix.lower() == PARQUET)


def _leave_out_masks(subset: Subset) -> None:
    if masks := find_masks([sample for sample in subset.samples if sample.label]):
        names = listing((sample.name for sample in subset.samples if sample.name in masks), 5)
        subset.warnings.append(f"Left out {counted(len(masks), 'mask')} of other images: {names}.")
        subset.samples = [sample for sample in subset.samples if sample.name not in masks]


def _subset_for(subsets: list[Subset], part: Part) -> Subset:
    labelled = [subset for subset in subsets if subset.classes]
    if len(labelled) == 1:
        if part == "train" and subsets[1:] and labelled[0].part not in (None, "training"):
            raise _no_single_training_part(subsets)
        return labelled[0]
    training = [subset for subset in labelled if subset.part == "training"]
    training = training or [subset for subset in labelled if subset.part is None]
    names = {"test": ["test", "validation"], "validation": ["validation"]}.get(part, [])
    if tests := [p for name in names for p in labelled if p.part == name]:
        # `test/unknown/` is how images without labels are often published.
        classes = set().union(*(subset.classes for subset in training))
        return next((test for test in tests if test.classes & classes), tests[0])
    if len(training) != 1:
        raise _no_single_training_part(subsets)
    return training[0]


def _noun(samples: Sequence[Sample]) -> str:
    return "box" if samples and samples[0].box else "image"


def _describe(subset: Subset, is_used: bool = False) -> str:
    count, classes = counted(len(subset.samples), _noun(subset.samples)), len(subset.classes)
    labels = f"of {counted(classes, 'class')}" if classes else "without labels"
    if subset.part is None:
        return f"{subset.origin}: {count} {labels}"
    return f"{subset.origin}: {count} {labels}, {subset.part} part{' (used)' * is_used}"


def _no_single_training_part(subsets: list[Subset]) -> OpenSetError:
    found = "\n  ".join(map(_describe, subsets))
    advice = "Give the folder or list that you mean as DATA, or pass --layout classes"
    return OpenSetError(f"the data has no single labelled training part:\n  {found}\n{advice}")


def _nothing_labelled(folder: File, subsets: list[Subset], data: Data) -> OpenSetError:
    files = list(files_below(folder))
    lists = [file for file in files if file.suffix.lower() in LIST_SUFFIXES]
    for file in (f for f in files if f.name.lower().endswith(_DATA_SUFFIXES)):
        check_not_pointer(file)
    for file in (one for one in lists if one.suffix.lower() in (".txt", *JSON_SUFFIXES)):
        if "readme" not in file.name.lower():
            text_of(file, data.encoding)  # raises if its encoding made a list look like a note
    if any(file.suffix.lower() in (".dcm", ".dicom") for file in files):
        return OpenSetError(
            f"{folder} holds DICOM files; convert them to PNG or TIFF, in a folder for each class"
        )
    why = f" To see why a list does not serve, give it as DATA: {listing(lists, 4)}." * bool(lists)
    if not any(subset.samples for subset in subsets):
        return OpenSetError(
            f"{folder} has no class folders, and holds no images. Unpack any archives in it, or "
            f"train on a table of features with --label COLUMN.{why}"
        )
    return OpenSetError(
        f"{folder} has no class folders, and no list of labels:\n  "
        + "\n  ".join(map(_describe, subsets))
        + "\nPut each class's images in a folder of its name. If the folders directly inside are "
        f"the classes, pass --layout classes.{why}"
    )
