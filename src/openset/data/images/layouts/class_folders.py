"""Tells which folders of a data set are parts, which only wrap others, and which are classes."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from itertools import chain, islice

from openset.data.archives import File
from openset.data.folders import entries, samples_below, subfolders
from openset.data.images.layouts.masks import is_mask_folder
from openset.data.images.layouts.parts import (
    PartName,
    is_generic,
    part_in,
    parts_among,
)
from openset.data.images.layouts.paths import could_be_image, images_below
from openset.data.images.layouts.subsets import Subset, merge_labellings, subsets_from_lists
from openset.data.labels import means_no_label
from openset.data.names import clean
from openset.data.sample import Sample
from openset.data.sources import Data
from openset.errors import OpenSetError
from openset.runtime.messages import counted, listing

_FEW_FOLDERS = 2  # with more folders beside it, `train` is a class
_MAX_WRAPPERS = 12  # more folders side by side are classes, whatever they hold
_FEW_IMAGES = 3  # may lie beside a data set, such as the figures of its README


class FolderReader:
    """Reads a tree of folders. A folder named after one of a model's `known` classes is a class."""

    def __init__(self, data: Data, known: Collection[str]) -> None:
        self._data, self._known = data, known
        self._inside, self._masks = cache(self._image_folders), cache(self._mask_folders)

    def read(self, folder: File, part: PartName | None = None) -> list[Subset]:
        """The subsets below a folder. `part` is the part that the folder is, or lies in."""
        layout = self._data.layout
        if layout == "classes":
            return [self._class_folders(folder, part)]
        if layout == "list" and (
            listed := subsets_from_lists(folder, self._data, part, needed=True)
        ):
            return listed
        subsets = self._by_folders(folder, part)
        for subset in subsets if self._masks(folder) else []:
            subset.warnings.append(f"Left out folders of masks: {listing(self._masks(folder))}.")
        if layout == "folders":
            return subsets
        main = [one for one in subsets if one.part in (part, "training") and one.classes]
        needed = not main or (not main[0].listed and _could_be_containers(main[0].classes))
        return merge_labellings(
            subsets, subsets_from_lists(folder, self._data, part, needed=needed)
        )

    def _by_folders(self, folder: File, part: PartName | None) -> list[Subset]:
        inside = self._inside(folder)
        if not part and (parts := self._parts(folder)):
            return parts
        if any(clean(one.name) in self._known for one in inside):
            return [self._class_folders(folder, part)]
        if inner := self._inner_root(folder):
            subsets = self.read(inner, part)
            if any(subset.classes for subset in subsets) or is_generic(inner.name):
                return _warn_of_left_out(
                    subsets, folder, [one.name for one in inside if one != inner]
                )
        if not inside or (len(inside) == 1 and is_generic(inside[0].name)):
            return [Subset(str(folder), list(_images_among(samples_below(folder))), part)]
        return [self._class_folders(folder, part)]  # also `cat/images/`

    def _inner_root(self, folder: File) -> File | None:
        """The one subfolder that holds the whole data set, if this folder only wraps it."""
        inside = self._inside(folder)
        labelled = [one for one in inside if not means_no_label(one.name)]
        if len(labelled) == 1 and self._inside(labelled[0]):  # `labeled/cat` beside `unlabeled`
            inside = labelled
        if len(inside) == 1:
            start = len(str(inside[0] / "_"))
            paths = [str(sample.name) for sample in _images_among(samples_below(inside[0]))]
            own = sum(os.sep not in path[start:] for path in paths)
            is_mostly_deeper = 2 * own < len(paths) and len(self._inside(inside[0])) > 1
            return inside[0] if not own or is_mostly_deeper or self._has_list(inside[0]) else None
        if len(inside) > _MAX_WRAPPERS:
            return None
        for one in inside:
            names = {clean(child.name) for child in self._innermost_folders(one)}
            others = [other for other in inside if other != one]
            stray = islice(chain.from_iterable(map(images_below, others)), _FEW_IMAGES + 1)
            is_alone = len(list(stray)) <= _FEW_IMAGES
            holds_data = self._is_data_set(one, names, others)
            if is_alone and (holds_data or (len(names) > 1 and not _loose_files(one))):
                return one
            if holds_data:
                raise OpenSetError(
                    f"{one} looks like a data set and not a class: it holds "
                    f"{listing(sorted(names), 5) or 'a list of labels'}. Beside it are "
                    f"{listing((other.name for other in others), 5)}. Give the folder that you "
                    "mean as DATA, or pass --layout classes if these are the classes"
                )
        return None

    def _is_data_set(self, folder: File, names: set[str], siblings: list[File]) -> bool:
        """Whether a folder with subfolders of these `names` is a data set, and not a class."""
        classes = {name for name in names if not is_generic(name)}
        if len(parts_among(names)) > 1 or self._has_list(folder):
            return True
        if len(classes) < 2:
            return False
        theirs = ({clean(child.name) for child in self._innermost_folders(one)} for one in siblings)
        is_version = len(siblings) < len(classes) and all(other == names for other in theirs)
        repeats_siblings = len(classes & {clean(one.name) for one in siblings}) > 1
        return is_version or repeats_siblings or is_generic(folder.name)

    def _innermost_folders(self, folder: File) -> list[File]:
        while len(inside := self._inside(folder)) == 1 and not _loose_files(folder):
            folder = inside[0]
        return inside

    def _has_list(self, folder: File) -> bool:
        """Whether the folder holds an image list with several classes."""
        if self._data.layout == "folders":
            return False
        listed = subsets_from_lists(folder, self._data, None, needed=is_generic(folder.name))
        return any(len(subset.classes) > 1 for subset in listed)

    def _parts(self, folder: File) -> list[Subset]:
        """The subsets, if the subfolders are parts. `train` may also be a class of vehicles."""
        inside = self._inside(folder)
        part_of = parts_among(one.name for one in inside)
        mentioned = {one.name: part for one in inside if (part := part_in(one.name))}
        if len({*mentioned.values()}) == len(inside) > 1 and any(map(self._inside, inside)):
            part_of = mentioned  # `train_cropped` beside `test_full`
        others = [one.name for one in inside if one.name not in part_of]
        if not part_of:
            return self._parts_within_classes(inside)
        if others and "training" not in part_of.values():
            return []
        parts = [
            p for one in inside if one.name in part_of for p in self.read(one, part_of[one.name])
        ]
        training = [part for part in parts if part.part == "training" and part.classes]
        if not others:
            is_class = any(clean(name) in self._known for name in part_of)
            return [] if is_class and not any(part.classes for part in parts) else parts
        is_clear = len(part_of) > 1 or self._data.layout or any(part.listed for part in training)
        if (training and is_clear) or self._has_list(folder):
            return _warn_of_left_out(parts, folder, others)
        if training and len(training[0].classes) > 1 and len(others) <= _FEW_FOLDERS:
            raise OpenSetError(
                f"{training[0].origin} holds the folders {listing(sorted(training[0].classes))}, "
                f"and has {listing(others)} beside it. If it is the training part, pass --layout "
                "folders; if it is one class, pass --layout classes"
            )
        return []

    def _parts_within_classes(self, inside: list[File]) -> list[Subset]:
        """The subsets of a layout such as `cat/train`, `cat/test` and `dog/train`."""
        parts: dict[PartName, Subset] = {}
        for folder in inside if len(inside) > 1 else []:
            children = subfolders(folder)
            part_of = parts_among(child.name for child in children)
            if len(part_of) < len(children) or not part_of or _loose_files(folder):
                return []
            for child in children:
                if len(self._inside(child)) > 1:
                    return []
                blank = Subset(f"{folder.parent}/*/{child.name}", [], part_of[child.name])
                found = samples_below(child, clean(folder.name))
                parts.setdefault(part_of[child.name], blank).samples += found
        return list(parts.values())

    def _class_folders(self, root: File, part: PartName | None) -> Subset:
        folders = subfolders(root)
        siblings = {folder.resolve() for folder in folders}
        (subset,), empty = _warn_of_left_out([Subset(str(root), [], part)], root, []), []
        for folder in (one for one in folders if one not in self._masks(root)):
            samples = list(samples_below(folder, label := clean(folder.name), siblings))
            if not any(_images_among(samples)):
                empty.append(label)
                continue
            subset.samples += samples
        subset.clear_unlabelled(self._data, self._known)
        if empty:
            subset.warnings.append(f"Left out empty class folders: {listing(empty)}.")
        return subset

    def _image_folders(self, folder: File) -> list[File]:
        folders, masks = subfolders(folder), self._masks(folder)
        # A link from one class into another must not relabel that class's images.
        siblings = {one.resolve() for one in folders}
        return [one for one in folders if one not in masks and any(images_below(one, siblings))]

    def _mask_folders(self, folder: File) -> list[File]:
        folders = subfolders(folder) if self._data.layout != "classes" else []
        new = (one for one in folders if clean(one.name) not in self._known)
        return [one for one in new if is_mask_folder(one, folders)]


def _images_among(samples: Iterable[Sample]) -> Iterator[Sample]:
    return (sample for sample in samples if could_be_image(sample.source))


def _could_be_containers(names: Collection[str]) -> bool:
    """Whether the names may not be classes, such as `images`, or `part_1` beside `part_2`."""
    are_numbered = len({re.sub(r"\d+", "", name) for name in names}) == 1 < len(names)
    return are_numbered or any(map(is_generic, names))


def _loose_files(folder: File) -> list[str]:
    files = (entry for entry in entries(folder) if entry.suffix and could_be_image(entry))
    return [file.name for file in files if file.is_file()]


def _warn_of_left_out(subsets: list[Subset], folder: File, others: list[str]) -> list[Subset]:
    """Adds a warning to each subset about the folder's loose files and its `others`."""
    loose = _loose_files(folder)
    for subset in subsets:
        if loose:
            count = counted(len(loose), "file")
            subset.warnings.append(f"Left out {count} in no class folder: {listing(loose)}.")
        if others:
            subset.warnings.append(f"Left out folders beside the data: {listing(others)}.")
    return subsets
