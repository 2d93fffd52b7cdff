"""The subsets of a data set, as its image lists and its Parquet shards give them."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from openset.data.archives import File
from openset.data.folders import as_file, entries
from openset.data.images.layouts.lists import ImageList, is_label_name, parts_of_rows, read_list
from openset.data.images.layouts.parts import PartName, is_generic, part_in
from openset.data.images.layouts.paths import PathResolver, resolver_for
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
_MAX_LISTS = 20  # of one suffix in a folder; more files are annotations of single images
_MIN_AGREEMENT = 0.9
_SHARD_NUMBER = re.compile(r"\d+(-of-\d+.*)?$")


@dataclass
class Subset:
    """One part of a data set, or the whole of one that has no parts."""

    origin: str
    samples: list[Sample]
    part: PartName | None = None
    listed: bool = False  # whether a list gave the labels, and not folders
    header: frozenset[str] = frozenset()  # of that list
    warnings: list[str] = field(default_factory=list)  # logged only if this subset is used

    @property
    def classes(self) -> set[str]:
        return {sample.label for sample in self.samples} - {""}

    def clear_unlabelled(self, data: Data, known: Collection[str]) -> None:
        """Removes labels such as `unlabeled`, which only say that an image has no label."""
        if marks := unlabelled_among(self.classes, data, known):
            self.warnings.append(unlabelled_warning(marks))
            self.samples = [replace(s, label="") if s.label in marks else s for s in self.samples]


def split_by_part(
    table: ImageList, samples: list[Sample], parts: Sequence[PartName | None] = ()
) -> list[Subset]:
    """One subset for each part. `parts` applies only if the list has no column of parts."""
    by_part = defaultdict(list)
    for sample, part in zip_longest(samples, parts_of_rows(table) or parts):
        by_part[part].append(sample)
    header = frozenset(table.names)
    return [Subset(table.origin, rows, part, True, header) for part, rows in by_part.items()]


def subsets_from_lists(
    folder: File, data: Data, part: PartName | None, *, needed: bool
) -> list[Subset]:
    """The subsets that the lists in a folder label.

    Without `needed`, the folders give labels too, so a list counts only if its column of labels has
    a usual name.
    """
    files = entries(folder, LIST_SUFFIXES)
    sizes = Counter(file.suffix for file in files)
    resolver, subsets = resolver_for(folder, data), []
    for file in files:
        is_template = "submission" in file.name.lower() or words_of(file.stem) == ["sample"]
        if sizes[file.suffix] > _MAX_LISTS or is_template or file.suffix.lower() == PARQUET:
            continue
        table = None
        try:
            table = ImageList.from_file(file, data, resolver)
            table.part = part or table.part
            if not len(table) or tuple(table.names[: len(FIELDS)]) == FIELDS:
                continue  # the list is empty, or `predict` wrote it
            samples = read_list(table, data, labelled=True, guess=needed)
        except OpenSetError as error:
            # A file that cannot be read as a list is usually a note, and is passed over.
            is_list = table is not None or file.suffix.lower() == ".csv"
            is_plain = table is not None and table.find("label") is not None
            if (is_plain or (needed and is_list)) and not isinstance(error, MissingColumnError):
                raise
            continue
        above = (resolver.parts_above(sample.source.parent) for sample in samples)
        parts = [table.part or next(iter(parts), None) for parts in above]
        subsets += [one for one in split_by_part(table, samples, parts) if one.classes]
    return [one for one in subsets if not any(_lacks_labels(one, other) for other in subsets)]


def _lacks_labels(test: Subset, training: Subset) -> bool:
    """Whether a test list is a competition's, whose column of labels is absent or a dummy."""
    if test.part != "test" or training.part not in ("training", None):
        return False
    is_dummy = len(test.classes) == 1 < len(training.classes) and test.origin != training.origin
    lacks_column = any(map(is_label_name, training.header - test.header))
    differs = lacks_column or not test.classes <= training.classes
    return is_dummy or (test.header < training.header and differs)


def merge_labellings(from_folders: list[Subset], listed: list[Subset]) -> list[Subset]:
    """Lists label the files that the folders do not. Where both label a file, they must agree."""
    if not listed:
        return from_folders
    label_of = {as_file(s.source): s.label for one in from_folders for s in one.samples if s.label}
    lists_give_parts = len({one.part for one in listed} - {None}) > 1
    lists_give_parts &= all(one.part is None for one in from_folders)
    kept = []
    for subset in listed:
        pairs = [(label_of[s.source], s.label) for s in subset.samples if s.source in label_of]
        commonest = {folder: n for (folder, _), n in reversed(Counter(pairs).most_common())}
        # A folder that holds all the listed classes is only where the images are kept.
        is_container = len(commonest) == 1 and (len(subset.classes) > 1 or is_generic(pairs[0][0]))
        if not is_container and sum(commonest.values()) < _MIN_AGREEMENT * len(pairs):
            raise OpenSetError(
                f"{subset.origin} gives the images other classes than their folders do: "
                f"{listing(sorted(subset.classes), 5)} against {listing(sorted(commonest), 5)}. "
                "Choose with --layout list or --layout folders"
            )
        if is_container or lists_give_parts or not pairs:
            kept.append(subset)
    covered = {sample.source for subset in kept for sample in subset.samples}
    rest = [f for f in from_folders if covered.isdisjoint(as_file(s.source) for s in f.samples)]
    return [*rest, *kept]


def part_of_shard(shard: File, root: File) -> PartName | None:
    """The part that `data/train-00000-of-00004.parquet` or `train/0000.parquet` belongs to."""
    folders = PathResolver(root.parent).parts_above(shard.parent)
    return part_in(_SHARD_NUMBER.sub("", shard.stem)) or next(reversed(folders), None)


def read_shards(shards: Sequence[File], root: File, data: Data) -> list[Subset]:
    """Parquet files whose names differ only in their number form one subset."""
    joined: dict[tuple[str, PartName | None], Subset] = {}
    for shard in shards:
        table = ImageList.from_file(shard, data)
        if not len(table):
            continue
        origin = str(shard.parent / (_SHARD_NUMBER.sub("*", shard.stem) + shard.suffix))
        samples = read_list(table, data, labelled=True)
        for subset in split_by_part(table, samples, [part_of_shard(shard, root)] * len(samples)):
            blank = replace(subset, origin=origin, samples=[])
            joined.setdefault((origin, subset.part), blank).samples += subset.samples
    return list(joined.values())
