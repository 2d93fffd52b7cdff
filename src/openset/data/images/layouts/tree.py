"""Tells which folders of a data set are parts, which only wrap others, and which are classes."""

import re
from collections.abc import Collection, Iterator
from functools import cache
from itertools import chain, islice

from openset.data.archives import File
from openset.data.folders import entries, files_below, subfolders
from openset.data.images.layouts.finding import could_be_picture
from openset.data.images.layouts.masks import is_mask_folder
from openset.data.images.layouts.parts import Kind, is_generic, part_named, parts_among
from openset.data.images.layouts.portions import Portion, lists_in, reconciled
from openset.data.labels import means_no_label
from openset.data.names import clean
from openset.data.sample import Sample
from openset.data.sources import Data
from openset.errors import OpenSetError
from openset.runtime.messages import counted, listing

_FEW_FOLDERS = 2  # more than these beside `train` make it a class
_MAX_WRAPPERS = 12  # more folders side by side are classes, whatever they hold
_FEW_PICTURES = 3  # such as a cover and a teaser


class FolderReader:
    """`known` are a model's classes. A folder with such a name is that class."""

    def __init__(self, data: Data, known: Collection[str]) -> None:
        self._data, self._known = data, known
        self._inside, self._masks = cache(self._picture_folders), cache(self._mask_folders)

    def read(self, folder: File, part: Kind | None = None) -> list[Portion]:
        """`part` is the one that the folder is, or lies in."""
        layout = self._data.layout
        if layout == "classes":
            return [self._class_folders(folder, part)]
        if layout == "list" and (listed := lists_in(folder, self._data, part, needed=True)):
            return listed
        portions = self._by_folders(folder, part)
        for portion in portions if self._masks(folder) else []:
            portion.warnings.append(f"Left out folders of masks: {listing(self._masks(folder))}.")
        if layout == "folders":
            return portions
        main = [one for one in portions if one.kind in (part, "training") and one.classes]
        needed = not main or (not main[0].listed and _could_be_stores(main[0].classes))
        return reconciled(portions, lists_in(folder, self._data, part, needed=needed))

    def _by_folders(self, folder: File, part: Kind | None) -> list[Portion]:
        inside = self._inside(folder)
        if not part and (parts := self._parts(folder)):
            return parts
        if any(clean(one.name) in self._known for one in inside):
            return [self._class_folders(folder, part)]
        if inner := self._wrapped(folder):
            portions = self.read(inner, part)
            if any(portion.classes for portion in portions) or is_generic(inner.name):
                return _noting(portions, folder, [one.name for one in inside if one != inner])
        if not inside or (len(inside) == 1 and is_generic(inside[0].name)):
            return [Portion(str(folder), [Sample(str(f), f) for f in _pictures(folder)], part)]
        return [self._class_folders(folder, part)]  # also `cat/images/`

    def _wrapped(self, folder: File) -> File | None:
        """The one folder inside that could hold the whole data set."""
        inside = self._inside(folder)
        labelled = [one for one in inside if not means_no_label(one.name)]
        if len(labelled) == 1 and self._inside(labelled[0]):  # `labeled/cat` beside `unlabeled`
            inside = labelled
        if len(inside) == 1:
            files = list(_pictures(inside[0]))
            own = sum(file.parent == inside[0] for file in files)
            is_mostly_deeper = 2 * own < len(files) and len(self._inside(inside[0])) > 1
            return inside[0] if not own or is_mostly_deeper or self._has_list(inside[0]) else None
        if len(inside) > _MAX_WRAPPERS:
            return None
        for one in inside:
            names = {clean(child.name) for child in self._unwrapped(one)}
            others = [other for other in inside if other != one]
            stray = islice(chain.from_iterable(map(_pictures, others)), _FEW_PICTURES + 1)
            is_alone = len(list(stray)) <= _FEW_PICTURES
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
        """`names` are those of the folders in it."""
        classes = {name for name in names if not is_generic(name)}
        if len(parts_among(names)) > 1 or self._has_list(folder):
            return True
        if len(classes) < 2:
            return False
        theirs = ({clean(child.name) for child in self._unwrapped(one)} for one in siblings)
        is_version = len(siblings) < len(classes) and all(other == names for other in theirs)
        repeats_siblings = len(classes & {clean(one.name) for one in siblings}) > 1
        return is_version or repeats_siblings or is_generic(folder.name)

    def _unwrapped(self, folder: File) -> list[File]:
        while len(inside := self._inside(folder)) == 1 and not _loose_files(folder):
            folder = inside[0]
        return inside

    def _has_list(self, folder: File) -> bool:
        """One that tells several classes apart."""
        if self._data.layout == "folders":
            return False
        listed = lists_in(folder, self._data, None, needed=is_generic(folder.name))
        return any(len(portion.classes) > 1 for portion in listed)

    def _parts(self, folder: File) -> list[Portion]:
        """`train` is also a vehicle, so a name alone does not make a part."""
        inside = self._inside(folder)
        kinds = parts_among(one.name for one in inside)
        mentioned = {one.name: named[0] for one in inside if (named := part_named(one.name))}
        if len({*mentioned.values()}) == len(inside) > 1 and any(map(self._inside, inside)):
            kinds = mentioned  # `train_cropped` beside `test_full`
        others = [one.name for one in inside if one.name not in kinds]
        if not kinds:
            return self._parts_within_classes(inside)
        if others and "training" not in kinds.values():
            return []
        parts = [p for one in inside if one.name in kinds for p in self.read(one, kinds[one.name])]
        training = [part for part in parts if part.kind == "training" and part.classes]
        if not others:
            is_class = any(clean(name) in self._known for name in kinds)
            return [] if is_class and not any(part.classes for part in parts) else parts
        is_clear = len(kinds) > 1 or self._data.layout or any(part.listed for part in training)
        if (training and is_clear) or self._has_list(folder):
            return _noting(parts, folder, others)
        if training and len(training[0].classes) > 1 and len(others) <= _FEW_FOLDERS:
            raise OpenSetError(
                f"{training[0].origin} holds the folders {listing(sorted(training[0].classes))}, "
                f"and has {listing(others)} beside it. If it is the training part, pass --layout "
                "folders; if it is one class, pass --layout classes"
            )
        return []

    def _parts_within_classes(self, inside: list[File]) -> list[Portion]:
        """`cat/train`, `cat/test`, `dog/train` and so on."""
        parts: dict[Kind, Portion] = {}
        for folder in inside if len(inside) > 1 else []:
            children = subfolders(folder)
            kinds = parts_among(child.name for child in children)
            if len(kinds) < len(children) or not kinds or _loose_files(folder):
                return []
            for child in children:
                if len(self._inside(child)) > 1:
                    return []
                blank = Portion(f"{folder.parent}/*/{child.name}", [], kinds[child.name])
                found = [Sample(str(file), file, clean(folder.name)) for file in files_below(child)]
                parts.setdefault(kinds[child.name], blank).samples += found
        return list(parts.values())

    def _class_folders(self, root: File, part: Kind | None) -> Portion:
        folders = subfolders(root)
        siblings = {folder.resolve() for folder in folders}
        (portion,), empty = _noting([Portion(str(root), [], part)], root, []), []
        for folder in (one for one in folders if one not in self._masks(root)):
            files, label = list(files_below(folder, siblings)), clean(folder.name)
            if not any(map(could_be_picture, files)):
                empty.append(label)
                continue
            portion.samples += [Sample(str(file), file, label) for file in files]
        portion.clear_unlabelled(self._data, self._known)
        if empty:
            portion.warnings.append(f"Left out empty class folders: {listing(empty)}.")
        return portion

    def _picture_folders(self, folder: File) -> list[File]:
        folders, masks = subfolders(folder), self._masks(folder)
        # A link from one class into another must not relabel that class's images.
        siblings = {one.resolve() for one in folders}
        return [one for one in folders if one not in masks and any(_pictures(one, siblings))]

    def _mask_folders(self, folder: File) -> list[File]:
        folders = subfolders(folder) if self._data.layout != "classes" else []
        new = (one for one in folders if clean(one.name) not in self._known)
        return [one for one in new if is_mask_folder(one, folders)]


def _pictures(folder: File, avoid: Collection[File] = ()) -> Iterator[File]:
    return filter(could_be_picture, files_below(folder, avoid))


def _could_be_stores(names: Collection[str]) -> bool:
    """Such as `images`, or `part_1` beside `part_2`."""
    are_numbered = len({re.sub(r"\d+", "", name) for name in names}) == 1 < len(names)
    return are_numbered or any(map(is_generic, names))


def _loose_files(folder: File) -> list[str]:
    files = (entry for entry in entries(folder) if entry.suffix and could_be_picture(entry))
    return [file.name for file in files if file.is_file()]


def _noting(portions: list[Portion], folder: File, others: list[str]) -> list[Portion]:
    """With warnings of what they leave out of this folder."""
    loose = _loose_files(folder)
    for portion in portions:
        if loose:
            count = counted(len(loose), "file")
            portion.warnings.append(f"Left out {count} in no class folder: {listing(loose)}.")
        if others:
            portion.warnings.append(f"Left out folders beside the data: {listing(others)}.")
    return portions
