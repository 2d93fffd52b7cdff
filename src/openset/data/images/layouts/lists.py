"""A list of images, as a file or a data frame: its column of files, and that of classes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

from openset.data.archives import File, Member
from openset.data.images.layouts.finding import Finder
from openset.data.images.layouts.parts import Kind, part_named
from openset.data.images.reading import is_in_memory
from openset.data.names import MISSING_TEXT, as_text, clean, folded, words_of
from openset.data.parquet import PARQUET, read_columns
from openset.data.sample import Sample
from openset.data.sheets import find_column, open_sheet
from openset.data.sources import Data
from openset.errors import MissingColumnError, OpenSetError
from openset.runtime.messages import listing

_PATH_NAMES = {"path", "filepath", "file_path", "filename", "file_name", "file", "image", "id"}
_LABEL_WORDS = {"label", "labels", "class", "classes", "classname", "category", "choice", "target"}
_PART_NAMES = {"split", "set", "subset", "data set", "dataset", "partition", "usage"}
# Label Studio's bookkeeping, and a picture's size.
_NO_LABELS = {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time"}
_NO_LABELS |= {"group", "width", "height"}
_ROBOFLOW_LIST, _ROBOFLOW_NO_LABEL = "_classes.csv", "Unlabeled"
_MARKS = {"": 0, "0": 0, "0.0": 0, "False": 0, "1": 1, "1.0": 1, "True": 1}
_PROBES = 20
_FEW_ROWS = 10


@dataclass
class Listing:
    origin: str
    columns: list[tuple[str, Sequence[Any]]]
    finder: Finder
    lines: Sequence[int] | None = None  # of each row in a file
    part: Kind | None = None  # that the file is named after

    @classmethod
    def from_file(cls, path: File, finder: Finder, data: Data) -> "Listing":
        part = named[0] if (named := part_named(path.stem)) else None
        if path.suffix.lower() == PARQUET:
            return cls(str(path), [*read_columns(path).items()], finder, None, part)
        chosen = {folded(name) for name in (data.path_column, data.label_column) if name}
        sheet = open_sheet(path, [], _PATH_NAMES | _LABEL_WORDS | chosen, data.encoding)
        is_named = not (_PATH_NAMES | _LABEL_WORDS | chosen).isdisjoint(map(folded, sheet.columns))
        if len(sheet.columns) == 1 and finder.is_path(sheet.columns[0].rpartition(" ")[0]):
            sheet = sheet.split_at_last_space()
        names = [name for name in sheet.columns if "." in name or not is_named]
        if any(finder.is_path(n) or (not n.isdecimal() and finder.candidates(n)) for n in names):
            sheet = sheet.without_header()
        rows = list(sheet.rows())
        columns = [(name, [row[i] for _, row in rows]) for i, name in enumerate(sheet.columns)]
        return cls(str(path), [*columns], finder, [line for line, _ in rows], part)

    def __len__(self) -> int:
        return len(self.columns[0][1]) if self.columns else 0

    def where(self, row: int) -> str:
        return f"{self.origin}, " + (f"line {self.lines[row]}" if self.lines else f"row {row}")

    def find(self, name: str) -> int | None:
        return find_column([column for column, _ in self.columns], name, self.origin)

    def require(self, name: str) -> int:
        if (place := self.find(name)) is None:
            raise MissingColumnError(f"{self.origin} has no column {name!r}; {self.header()}")
        return place

    def header(self, places: Sequence[int] | None = None) -> str:
        names = [repr(n) for i, (n, _) in enumerate(self.columns) if places is None or i in places]
        return f"it has {listing(names, 20)}"

    def texts(self, place: int) -> list[str]:
        return [clean(as_text(cell)) for cell in self.columns[place][1]]


def read_list(table: Listing, data: Data, *, labelled: bool, guess: bool = True) -> list[Sample]:
    """A sample for each row. Only with `guess` may a column of any name hold the labels."""
    if not len(table):
        raise OpenSetError(f"{table.origin} holds no images")
    place, as_paths = _path_column(table, data)
    cells: list[Any] = [
        cell if _is_picture(cell) else as_text(cell) for cell in table.columns[place][1]
    ]
    if empty := [row for row, cell in enumerate(cells) if isinstance(cell, str) and not cell]:
        raise OpenSetError(f"{table.where(empty[0])}: the path is empty")
    labels = _labels(table, data, place, guess) if labelled else [""] * len(table)
    group = table.find("group")
    groups = [""] * len(table) if group is None else table.texts(group)
    groups = ["" if name.casefold() in MISSING_TEXT else name for name in groups]
    if as_paths:
        cells = [table.finder.as_path(cell) if isinstance(cell, str) else cell for cell in cells]
    else:
        cells = table.finder.find_all(cells, labels, table.part or "training")
    names = (row if is_in_memory(cell) else str(cell) for row, cell in enumerate(cells))
    return [Sample(*row) for row in zip(names, cells, labels, groups, strict=True)]


def features_among(columns: Sequence[str], label: str) -> list[int]:
    """The places of those that are neither the label nor bookkeeping."""
    ignored = {"", folded(label), *_NO_LABELS, *_PART_NAMES} - {"width", "height"}
    return [place for place, name in enumerate(columns) if folded(name) not in ignored]


def has_only_images(table: Listing, data: Data, label: str) -> bool:
    """A table of features may well name its images too."""
    others = features_among([name for name, _ in table.columns], label)
    if len(others) != 1 or not len(table):
        return False
    first = table.columns[others[0]][1][0]
    is_name = _is_picture(first) or not as_text(first).replace(".", "").isdecimal()
    return is_name and _path_column(table, data)[0] == others[0]


def listed_parts(table: Listing) -> list[Kind] | None:
    """Each row's part, where a column such as `split` says it."""
    for place, (name, _) in enumerate(table.columns):
        if folded(name) in _PART_NAMES:
            texts = table.texts(place)
            kinds = {text: named[0] for text in set(texts) if (named := part_named(text))}
            odd = [row for row, text in enumerate(texts) if text not in kinds]
            if not odd:
                return [kinds[text] for text in texts]
            if len({*kinds.values()}) > 1:
                cell = f"{table.where(odd[0])}, column {name!r}"
                raise OpenSetError(f"{cell}: {texts[odd[0]]!r} is not train, test or validation")
    return None


def _path_column(table: Listing, data: Data) -> tuple[int, bool]:
    """Its place, and whether its cells are paths as they stand."""
    finder = table.finder
    given = table.require(data.path_column) if data.path_column else table.find("path")
    places = [i for i, (name, _) in enumerate(table.columns) if not names_labels(name)]
    step = max(1, len(table) // _PROBES)
    probes = {i: table.columns[i][1][::step] for i in (places if given is None else [given])}

    def as_it_stands(cell: Any) -> set[Any]:
        if _is_picture(cell):
            return {id(cell)}
        is_path = isinstance(cell, str | PathLike) and finder.is_path(str(cell))
        return {finder.as_path(str(cell))} if is_path else set()

    def searched(cell: Any) -> set[Any]:
        return set(finder.candidates(as_text(cell)))

    def with_suffix(cell: Any) -> set[Any]:
        return searched(cell) if any(map(str.isalpha, as_text(cell).partition(".")[2])) else set()

    # Small numbers name files by chance, so a bare id is tried last.
    ways: list[Callable[[Any], set[Any]]] = [as_it_stands, with_suffix, searched]
    for way in ways:
        named = {place: [way(cell) for cell in cells] for place, cells in probes.items()}
        fits = [i for i, files in named.items() if 2 * len(set().union(*files)) >= len(files)]
        pairs = (pair for other in fits for pair in zip(named[fits[0]], named[other], strict=True))
        if any(first and second and not first & second for first, second in pairs):
            raise OpenSetError(
                f"in {table.origin}, several columns name images: {table.header(fits)}. "
                "Choose one with --path-column NAME"
            )
        if fits:
            return fits[0], way is as_it_stands
    if given is not None:
        return given, True
    raise MissingColumnError(
        f"no column of {table.origin} names images in {finder.folder}; {table.header()}. Name "
        "their folder with --images FOLDER, or train on a table of features with --label COLUMN"
    )


def _labels(table: Listing, data: Data, path_place: int, guess: bool) -> list[str]:
    given = table.require(data.label_column) if data.label_column else table.find("label")
    others = [
        place
        for place, (name, _) in enumerate(table.columns)
        if place != path_place and name and folded(name) not in _NO_LABELS | _PART_NAMES
    ]
    named = [place for place in others if names_labels(table.columns[place][0])]
    if table.origin.endswith(_ROBOFLOW_LIST) and not data.label_column:
        others = [place for place in range(len(table.columns)) if place != path_place]
        named, given = [], None
    if given is not None:
        return table.texts(given)
    if labels := _one_hot(table, others, strictly=bool(named)):
        return labels

    columns = {place: table.texts(place) for place in named or (others if guess else [])}
    if not named and len(table) >= _FEW_ROWS:
        columns = {i: texts for i, texts in columns.items() if 2 * len(set(texts)) <= len(texts)}
    # A class's number beside its name is one reading, and numbers beside a lone text are boxes.
    worded = {i: t for i, t in columns.items() if any(map(str.isalpha, "".join(set(t))))}
    combinations = len(set(zip(*columns.values(), strict=True)))
    if all(len(set(texts)) == combinations for texts in columns.values()) and columns:
        return next(iter((worded or columns).values()))
    if len(worded) == 1 and table.columns[0][0] == "1":
        return next(iter(worded.values()))
    if not columns:
        raise MissingColumnError(
            f"{table.origin} has no column of labels; {table.header()}. "
            "Name one with --label-column NAME"
        )
    raise OpenSetError(
        f"in {table.origin}, several columns could hold the class: {table.header([*columns])}. "
        "Choose one with --label-column NAME"
    )


def _one_hot(table: Listing, places: Sequence[int], *, strictly: bool) -> list[str]:
    """A column of 0 and 1 for each class. A row with several gives a list, which is refused."""
    columns = {clean(table.columns[place][0]): table.texts(place) for place in places}
    binary = {name: marks for name, marks in columns.items() if set(marks) <= _MARKS.keys()}
    marked = [
        [name for name, marks in binary.items() if _MARKS[marks[row]]] for row in range(len(table))
    ]
    if table.origin.endswith(_ROBOFLOW_LIST):
        return [as_text([name for name in names if name != _ROBOFLOW_NO_LABEL]) for names in marked]
    # They may also be mere flags, beside a column that holds the class.
    signs = len(binary) == len(columns), all(len(names) == 1 for names in marked)
    are_classes = all(signs) if strictly else any(signs)
    return [*map(as_text, marked)] if len(binary) > 1 and are_classes else []


def _is_picture(cell: Any) -> bool:
    """As opposed to its name."""
    return isinstance(cell, Member) or is_in_memory(cell)


def names_labels(name: str) -> bool:
    return bool(_LABEL_WORDS.intersection(words_of(name)))
