"""The parts of a data set, and the lists in a folder that label them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from openset.data.archives import File, locate
from openset.data.folders import entries
from openset.data.images.layouts.finding import Finder
from openset.data.images.layouts.lists import Listing, listed_parts, names_labels, read_list
from openset.data.images.layouts.parts import Kind, is_generic
from openset.data.labels import unlabelled_among, unlabelled_warning
from openset.data.names import words_of
from openset.data.parquet import PARQUET
from openset.data.sample import Sample
from openset.data.sheets import JSON_SUFFIXES, SHEET_SUFFIXES
from openset.data.sources import Data
from openset.errors import MissingColumnError, OpenSetError
from openset.prediction import FIELDS
from openset.runtime.messages import listing

LIST_SUFFIXES = (*SHEET_SUFFIXES, *JSON_SUFFIXES)
_MAX_LISTS = 20  # of one suffix in a folder; more are notes on single images
_MIN_AGREEMENT = 0.9


@dataclass
class Portion:
    """One part of a data set, or the whole of one that has no parts."""

    origin: str
    samples: list[Sample]
    kind: Kind | None = None
    listed: bool = False  # whether a list gave the labels, and not folders
    header: frozenset[str] = frozenset()  # of that list
    warnings: list[str] = field(default_factory=list)  # to be said if it is used

    @property
    def classes(self) -> set[str]:
        return {sample.label for sample in self.samples} - {""}

    def clear_unlabelled(self, data: Data, known: Collection[str]) -> None:
        """Takes its label from each image whose label only says that it has none."""
        if marks := unlabelled_among(self.classes, data, known):
            self.warnings.append(unlabelled_warning(marks))
            self.samples = [replace(s, label="") if s.label in marks else s for s in self.samples]


def split_list(
    table: Listing, samples: list[Sample], kinds: Sequence[Kind | None]
) -> list[Portion]:
    by_kind = defaultdict(list)
    for sample, kind in zip(samples, listed_parts(table) or kinds, strict=True):
        by_kind[kind].append(sample)
    header = frozenset(name for name, _ in table.columns)
    return [Portion(table.origin, rows, kind, True, header) for kind, rows in by_kind.items()]


def finder_for(folder: File, data: Data, *, search: bool = True) -> Finder:
    if data.images is None:
        return Finder(folder, data.encoding, search=search)
    if not (images := locate(data.images, data.encoding)).is_dir():
        raise OpenSetError(f"there is no folder {data.images}")
    return Finder(images, data.encoding)


def lists_in(folder: File, data: Data, part: Kind | None, *, needed: bool) -> list[Portion]:
    """What the files in this folder label. Unless they are `needed`, only plain ones count."""
    files = [entry for entry in entries(folder) if entry.suffix.lower() in LIST_SUFFIXES]
    sizes = Counter(file.suffix for file in files)
    finder, portions = finder_for(folder, data), []
    for file in files:
        is_template = "submission" in file.name.lower() or words_of(file.stem) == ["sample"]
        if sizes[file.suffix] > _MAX_LISTS or is_template or file.suffix.lower() == PARQUET:
            continue
        table = None
        try:
            table = Listing.from_file(file, finder, data)
            table.part = part or table.part
            if not len(table) or tuple(name for name, _ in table.columns[: len(FIELDS)]) == FIELDS:
                continue
            samples = read_list(table, data, labelled=True, guess=needed)
        except OpenSetError as error:
            # Most other files are notes, and no broken lists.
            is_list = table is not None or file.suffix.lower() == ".csv"
            is_plain = table is not None and table.find("label") is not None
            if (is_plain or (needed and is_list)) and not isinstance(error, MissingColumnError):
                raise
            continue
        above = (finder.parts_above(sample.source.parent) for sample in samples)
        kinds = [table.part or next(iter(parts), None) for parts in above]
        portions += [one for one in split_list(table, samples, kinds) if one.classes]
    return [one for one in portions if not any(_lacks_labels(one, other) for other in portions)]


def _lacks_labels(test: Portion, training: Portion) -> bool:
    """A competition's test list has the training list's columns but one, or a dummy in that."""
    if test.kind != "test" or training.kind not in ("training", None):
        return False
    is_dummy = len(test.classes) == 1 < len(training.classes) and test.origin != training.origin
    lacks_column = any(map(names_labels, training.header - test.header))
    differs = lacks_column or not test.classes <= training.classes
    return is_dummy or (test.header < training.header and differs)


def reconciled(from_folders: list[Portion], listed: list[Portion]) -> list[Portion]:
    """Lists label what the folders leave open. Where both label a file, they must agree."""
    label_of = {s.source: s.label for one in from_folders for s in one.samples if s.label}
    lists_give_parts = len({one.kind for one in listed} - {None}) > 1
    lists_give_parts &= all(one.kind is None for one in from_folders)
    kept = []
    for portion in listed:
        pairs = [(label_of[s.source], s.label) for s in portion.samples if s.source in label_of]
        commonest = {folder: n for (folder, _), n in reversed(Counter(pairs).most_common())}
        # A folder that holds all the listed classes is only where the images are kept.
        is_store = len(commonest) == 1 and (len(portion.classes) > 1 or is_generic(pairs[0][0]))
        if not is_store and sum(commonest.values()) < _MIN_AGREEMENT * len(pairs):
            raise OpenSetError(
                f"{portion.origin} gives the images other classes than their folders do: "
                f"{listing(sorted(portion.classes), 5)} against {listing(sorted(commonest), 5)}. "
                "Choose with --layout list or --layout folders"
            )
        if is_store or lists_give_parts or not pairs:
            kept.append(portion)
    covered = {sample.source for portion in kept for sample in portion.samples}
    rest = [one for one in from_folders if not any(s.source in covered for s in one.samples)]
    return [*rest, *kept]
