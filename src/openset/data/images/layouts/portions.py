"""Finds the parts of a data set in a folder or archive, and where each gets its labels."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from openset.data.archives import File, locate
from openset.data.folders import entries, files_below, subfolders
from openset.data.images.layouts.finding import Finder, could_be_picture
from openset.data.images.layouts.lists import Listing, listed_parts, read_list
from openset.data.images.layouts.parts import Kind, is_generic, parts_among
from openset.data.names import clean
from openset.data.sample import Sample
from openset.data.sheets import JSON_SUFFIXES, SHEET_SUFFIXES
from openset.data.sources import Data
from openset.errors import MissingColumnError, OpenSetError
from openset.prediction import FIELDS
from openset.runtime.messages import counted, listing

LIST_SUFFIXES = (*SHEET_SUFFIXES, *JSON_SUFFIXES)
_MAX_LISTS = 20  # of one suffix in a folder; more are notes on single images
_MIN_AGREEMENT = 0.9
_FEW_FOLDERS = 2


@dataclass
class Portion:
    """One part of a data set, or the whole of one that has no parts."""

    origin: str
    samples: list[Sample]
    kind: Kind | None = None
    listed: bool = False  # whether a list gave the labels, and not folders
    warnings: list[str] = field(default_factory=list)  # to be said if it is used

    @property
    def classes(self) -> set[str]:
        return {sample.label for sample in self.samples} - {""}


def split_list(
    table: Listing, samples: list[Sample], kinds: Sequence[Kind | None]
) -> list[Portion]:
    by_kind = defaultdict(list)
    for sample, kind in zip(samples, listed_parts(table) or kinds, strict=True):
        by_kind[kind].append(sample)
    return [Portion(table.origin, rows, kind, listed=True) for kind, rows in by_kind.items()]


def finder_for(folder: File, data: Data, *, search: bool = True) -> Finder:
    if data.images is None:
        return Finder(folder, search=search)
    if not (images := locate(data.images)).is_dir():
        raise OpenSetError(f"there is no folder {data.images}")
    return Finder(images)


class FolderReader:
    """`known` are a model's classes. A folder with such a name is that class."""

    def __init__(self, data: Data, known: Collection[str]) -> None:
        self._data, self._known = data, known

    def read(self, folder: File, part: Kind | None = None) -> list[Portion]:
        """`part` is the one that the folder is, or lies in."""
        if self._data.layout == "classes":
            return [self._class_folders(folder, part)]
        inside = self._picture_folders(folder)
        ours = [one for one in inside if clean(one.name) in self._known]
        # Folders that are named like classes stand, unless a list plainly says otherwise.
        has_classes = sum(not is_generic(one.name) for one in inside) > 1
        listed = self._lists(folder, part, guess=not has_classes)

        if not part and (parts := self._parts(inside, beside_lists=bool(listed))):
            return self._reconciled(parts, listed)
        if listed and not has_classes:
            return listed
        if len(inside) == 1 and not ours and self._is_wrapper(inside[0], part):
            portions = self.read(inside[0], part)
            # `cat/images/` is the class cat.
            if any(map(len, (p.classes for p in portions))) or is_generic(inside[0].name):
                for portion in portions:
                    portion.warnings += self._loose_files(folder)
                return portions
        if not inside or (len(inside) == 1 and not ours and is_generic(inside[0].name)):
            pictures = filter(could_be_picture, files_below(folder))
            return [Portion(str(folder), [Sample(str(file), file) for file in pictures], part)]
        return self._reconciled([self._class_folders(folder, part)], listed)

    def _picture_folders(self, folder: File) -> list[File]:
        folders = subfolders(folder)
        # A link from one class into another must not relabel that class's images.
        siblings = {one.resolve() for one in folders}
        return [one for one in folders if any(map(could_be_picture, files_below(one, siblings)))]

    def _is_wrapper(self, folder: File, part: Kind | None) -> bool:
        """As opposed to a single class: most of its pictures lie deeper, or a list labels them."""
        files = [file for file in files_below(folder) if could_be_picture(file)]
        own = sum(file.parent == folder for file in files)
        if not own or (2 * own < len(files) and len(self._picture_folders(folder)) > 1):
            return True
        return bool(self._lists(folder, part, guess=is_generic(folder.name)))

    def _parts(self, inside: list[File], *, beside_lists: bool) -> list[Portion]:
        """`train` is also a vehicle, so a name alone does not make a part."""
        kinds = parts_among(one.name for one in inside)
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
        if beside_lists or (training and is_clear):
            for part in parts:
                part.warnings.append(f"Left out folders that are no part: {listing(others)}.")
            return parts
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
            if len(kinds) < len(children) or not kinds or self._loose_files(folder):
                return []
            for child in children:
                blank = Portion(f"{folder.parent}/*/{child.name}", [], kinds[child.name])
                found = [Sample(str(file), file, clean(folder.name)) for file in files_below(child)]
                parts.setdefault(kinds[child.name], blank).samples += found
        return list(parts.values())

    def _class_folders(self, root: File, part: Kind | None) -> Portion:
        folders = subfolders(root)
        siblings = {folder.resolve() for folder in folders}
        portion, empty = Portion(str(root), [], part, warnings=self._loose_files(root)), []
        for folder in folders:
            files, label = list(files_below(folder, siblings)), clean(folder.name)
            if any(map(could_be_picture, files)):
                portion.samples += [Sample(str(file), file, label) for file in files]
            else:
                empty.append(label)
        if empty:
            portion.warnings.append(f"Left out folders without images: {listing(empty)}.")
        return portion

    @staticmethod
    def _loose_files(folder: File) -> list[str]:
        files = (entry for entry in entries(folder) if entry.suffix and could_be_picture(entry))
        loose = [file.name for file in files if file.is_file()]
        where = f"{counted(len(loose), 'file')} in no class folder"
        return [f"Left out {where}: {listing(loose)}."] if loose else []

    def _lists(self, folder: File, part: Kind | None, *, guess: bool) -> list[Portion]:
        """What the files in this folder label. Those that list no labelled images are passed by."""
        if self._data.layout == "folders":
            return []
        files = [entry for entry in entries(folder) if entry.suffix.lower() in LIST_SUFFIXES]
        sizes = Counter(file.suffix for file in files)
        finder, portions = finder_for(folder, self._data), []
        for file in files:
            if sizes[file.suffix] > _MAX_LISTS or "submission" in file.name.lower():
                continue
            try:
                table = Listing.from_file(file, finder, self._data)
            except OpenSetError:
                if file.suffix.lower() == ".csv" and guess and not self._picture_folders(folder):
                    raise  # nothing else could label these images
                continue
            if not len(table) or tuple(name for name, _ in table.columns[: len(FIELDS)]) == FIELDS:
                continue
            table.part = part or table.part
            try:
                samples = read_list(
                    table, self._data, labelled=True, guess=guess or self._data.layout == "list"
                )
            except MissingColumnError:
                continue
            kinds = [
                table.part or next(iter(finder.parts_above(s.source.parent)), None) for s in samples
            ]
            portions += [one for one in split_list(table, samples, kinds) if one.classes]
        return portions

    def _reconciled(self, from_folders: list[Portion], listed: list[Portion]) -> list[Portion]:
        """Lists label what the folders leave open. Where both label a file, they must agree."""
        if self._data.layout == "list" and listed:
            return listed
        label_of = {s.source: s.label for one in from_folders for s in one.samples if s.label}
        kept = []
        for portion in listed:
            pairs = [(label_of[s.source], s.label) for s in portion.samples if s.source in label_of]
            commonest = {folder: n for (folder, _), n in reversed(Counter(pairs).most_common())}
            if sum(commonest.values()) < _MIN_AGREEMENT * len(pairs):
                raise OpenSetError(
                    f"{portion.origin} gives the images other classes than their folders do: "
                    f"{listing(sorted(portion.classes), 5)} against {listing(sorted(commonest), 5)}"
                    ". Choose with --layout list or --layout folders"
                )
            is_whole = all(one.kind is None for one in from_folders)
            if is_whole and len({one.kind for one in listed} - {None}) > 1:
                kept.append(portion)  # the lists say which images are for testing
            elif not pairs:
                kept.append(portion)
        covered = {sample.source for portion in kept for sample in portion.samples}
        rest = [one for one in from_folders if not any(s.source in covered for s in one.samples)]
        return [*rest, *kept]
