"""Reads an image list, from a file or a data frame, and finds its columns of paths and labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any

from openset.data.archives import File, Member
from openset.data.images.boxes.columns import BoxColumns, find_box_columns, read_boxes
from openset.data.images.layouts.parts import PartName, part_in
from openset.data.images.layouts.paths import PathResolver, resolver_for
from openset.data.images.reading import as_source, is_in_memory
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
_NO_PATHS = {"width", "height", "frame", "time", "track", "iscrowd", "difficult", "truncated"}
_ROBOFLOW_LIST, _ROBOFLOW_NO_LABEL = "_classes.csv", "Unlabeled"
_BINARY_CELLS = {"": 0, "0": 0, "0.0": 0, "False": 0, "1": 1, "1.0": 1, "True": 1}
_SAMPLED_ROWS = 20
_FEW_ROWS = 10


@dataclass
class ImageList:
    """A table with one row for each image. Its columns may repeat a name."""

    origin: str
    names: list[str]
    columns: list[Sequence[Any]]
    resolver: PathResolver
    lines: Sequence[int] | None = None  # of each row in a file
    part: PartName | None = None  # that the file is named after

    @classmethod
    def from_file(cls, path: File, data: Data, resolver: PathResolver | None = None) -> "ImageList":
        resolver, part = resolver or resolver_for(path.parent, data), part_in(path.stem)
        if path.suffix.lower() == PARQUET:
            by_name = read_columns(path)
            return cls(str(path), [*by_name], [*by_name.values()], resolver, None, part)
        chosen = {folded(name) for name in (data.path_column, data.label_column) if name}
        headers = _PATH_NAMES | _LABEL_WORDS | chosen
        sheet = open_sheet(path, [], headers, data.encoding)
        is_named = not headers.isdisjoint(map(folded, sheet.columns))
        if len(sheet.columns) == 1 and resolver.is_path(sheet.columns[0].rpartition(" ")[0]):
            sheet = sheet.split_at_last_space()
        names = [name for name in sheet.columns if "." in name or not is_named]
        if any(map(resolver.could_name_file, names)):
            sheet = sheet.without_header()
        rows = list(sheet.rows())
        columns = [[cells[place] for _, cells in rows] for place in range(len(sheet.columns))]
        return cls(str(path), [*sheet.columns], [*columns], resolver, [n for n, _ in rows], part)

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    @cached_property
    def box_columns(self) -> BoxColumns | None:
        return find_box_columns(self)

    def where(self, row: int) -> str:
        return f"{self.origin}, " + (f"line {self.lines[row]}" if self.lines else f"row {row}")

    def find(self, name: str) -> int | None:
        return find_column(self.names, name, self.origin)

    def chosen(self, name: str | None, default: str) -> int | None:
        """The column that the user named, which must exist, or else the default one."""
        if (place := self.find(name or default)) is None and name:
            raise MissingColumnError(f"{self.origin} has no column {name!r}; {self.header()}")
        return place

    def header(self, places: Sequence[int] | None = None) -> str:
        names = [repr(n) for i, n in enumerate(self.names) if places is None or i in places]
        return f"it has {listing(names, 20)}"

    def texts(self, place: int) -> list[str]:
        return [clean(as_text(cell)) for cell in self.columns[place]]


def read_list(table: ImageList, data: Data, *, labelled: bool, guess: bool = True) -> list[Sample]:
    """A sample for each row. Only with `guess` may a column of any name hold the labels."""
    if not len(table):
        raise OpenSetError(f"{table.origin} holds no images")
    place, as_paths = _path_column(table, data)
    in_boxes = table.box_columns if data.layout != "list" else None
    cells: list[Any] = [
        cell if _is_image_content(cell) else as_text(cell) for cell in table.columns[place]
    ]
    if empty := [row for row, cell in enumerate(cells) if isinstance(cell, str) and not cell]:
        raise OpenSetError(f"{table.where(empty[0])}: the path is empty")
    used = {place, *(in_boxes.places if in_boxes else ())}
    labels = _labels(table, data, used, guess) if labelled else [""] * len(table)
    group = table.find("group")
    groups = [""] * len(table) if group is None else table.texts(group)
    groups = ["" if name.casefold() in MISSING_TEXT else name for name in groups]
    if as_paths:
        cells = [table.resolver.as_path(cell) if isinstance(cell, str) else cell for cell in cells]
    else:
        cells = table.resolver.find_all(cells, labels, table.part or "training")
    names = (row if is_in_memory(cell) else str(cell) for row, cell in enumerate(cells))
    sources = [as_source(cell) if is_in_memory(cell) else cell for cell in cells]
    samples = [Sample(*row) for row in zip(names, sources, labels, groups, strict=True)]
    if in_boxes:
        boxes = read_boxes(table, in_boxes, sources)
        return [replace(sample, box=box) for sample, box in zip(samples, boxes, strict=True)]
    return samples


def path_cells(table: ImageList) -> list[str] | None:
    """The column that names the images, if there is one."""
    try:
        return [*map(as_text, table.columns[_path_column(table, Data(None))[0]])]
    except MissingColumnError:
        named = [i for i, name in enumerate(table.names) if folded(name) in _PATH_NAMES - {"id"}]
        return table.texts(named[0]) if named else None


def feature_columns(columns: Sequence[str], label: str) -> list[int]:
    """The positions of the columns that are neither the label nor bookkeeping."""
    ignored = {"", folded(label), *_NO_LABELS, *_PART_NAMES} - {"width", "height"}
    return [place for place, name in enumerate(columns) if folded(name) not in ignored]


def has_only_images(table: ImageList, data: Data, label: str) -> bool:
    """Whether the only feature column names images. With more columns, it is a feature table."""
    others = feature_columns(table.names, label)
    if len(others) != 1 or not len(table):
        return False
    first = table.columns[others[0]][0]
    is_name = _is_image_content(first) or not as_text(first).replace(".", "").isdecimal()
    return is_name and _path_column(table, data)[0] == others[0]


def parts_of_rows(table: ImageList) -> list[PartName] | None:
    """The part of each row, if the list has a column such as `split`."""
    for place, name in enumerate(table.names):
        if folded(name) in _PART_NAMES:
            texts = table.texts(place)
            parts = {text: part for text in set(texts) if (part := part_in(text))}
            odd = [row for row, text in enumerate(texts) if text not in parts]
            if not odd:
                return [parts[text] for text in texts]
            if len({*parts.values()}) > 1:
                cell = f"{table.where(odd[0])}, column {name!r}"
                raise OpenSetError(f"{cell}: {texts[odd[0]]!r} is not train, test or validation")
    return None


def _path_column(table: ImageList, data: Data) -> tuple[int, bool]:
    """The position of the column of images, and whether its cells are paths that need no search."""
    resolver = table.resolver
    given = table.chosen(data.path_column, "path")
    edges = table.box_columns.places if table.box_columns else ()
    places = [
        i
        for i, name in enumerate(table.names)
        if not (is_label_name(name) or i in edges or (edges and folded(name) in _NO_PATHS))
    ]
    step = max(1, len(table) // _SAMPLED_ROWS)
    probes = {i: table.columns[i][::step] for i in (places if given is None else [given])}

    def as_path(cell: Any) -> set[Any]:
        if _is_image_content(cell):
            return {id(cell)}
        is_path = isinstance(cell, str | PathLike) and resolver.is_path(str(cell))
        return {resolver.as_path(str(cell))} if is_path else set()

    def searched(cell: Any) -> set[Any]:
        return set(resolver.candidates(as_text(cell)))

    def with_suffix(cell: Any) -> set[Any]:
        return searched(cell) if any(map(str.isalpha, as_text(cell).partition(".")[2])) else set()

    def count(files: list[set[Any]]) -> int:
        """In a list of boxes, many rows name the same picture."""
        return sum(map(bool, files)) if edges else len(set().union(*files))

    # Small numbers name files by chance, so a bare ID is tried last.
    ways: list[Callable[[Any], set[Any]]] = [as_path, with_suffix, searched]
    for way in ways:
        named = {place: [way(cell) for cell in cells] for place, cells in probes.items()}
        fits = [i for i, files in named.items() if 2 * count(files) >= len(files)]
        pairs = (pair for other in fits for pair in zip(named[fits[0]], named[other], strict=True))
        if any(first and second and not first & second for first, second in pairs):
            raise OpenSetError(
                f"in {table.origin}, several columns name images: {table.header(fits)}. "
                "Choose one with --path-column NAME"
            )
        if fits:
            return fits[0], way is as_path
    if given is not None:
        return given, True
    raise MissingColumnError(
        f"no column of {table.origin} names images in {resolver.folder}; {table.header()}. Name "
        "their folder with --images FOLDER, or train on a table of features with --label COLUMN"
    )


def _labels(table: ImageList, data: Data, used: set[int], guess: bool) -> list[str]:
    given = table.chosen(data.label_column, "label")
    others = [
        place
        for place, name in enumerate(table.names)
        if place not in used and name and folded(name) not in _NO_LABELS | _PART_NAMES
    ]
    named = [place for place in others if is_label_name(table.names[place])]
    if table.origin.endswith(_ROBOFLOW_LIST) and not data.label_column:
        others = [place for place in range(len(table.columns)) if place not in used]
        named, given = [], None
    if given is not None:
        return table.texts(given)
    if labels := _one_hot(table, others, strictly=bool(named)):
        return labels

    columns = {place: table.texts(place) for place in named or (others if guess else [])}
    if not named and len(table) >= _FEW_ROWS:
        columns = {i: texts for i, texts in columns.items() if 2 * len(set(texts)) <= len(texts)}
    # Columns of class numbers and of class names agree, so either serves. In a list with no
    # header, the numbers beside a single column of text are boxes.
    worded = {i: t for i, t in columns.items() if any(map(str.isalpha, "".join(set(t))))}
    combinations = len(set(zip(*columns.values(), strict=True)))
    if all(len(set(texts)) == combinations for texts in columns.values()) and columns:
        return next(iter((worded or columns).values()))
    if len(worded) == 1 and table.names[0] == "1":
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


def _one_hot(table: ImageList, places: Sequence[int], *, strictly: bool) -> list[str]:
    """The labels from one-hot columns, or none. A row with several ones gives a list of names."""
    columns = {clean(table.names[place]): table.texts(place) for place in places}
    binary = {name: marks for name, marks in columns.items() if set(marks) <= _BINARY_CELLS.keys()}
    marked = [
        [name for name, marks in binary.items() if _BINARY_CELLS[marks[row]]]
        for row in range(len(table))
    ]
    if table.origin.endswith(_ROBOFLOW_LIST):
        return [as_text([name for name in names if name != _ROBOFLOW_NO_LABEL]) for names in marked]
    # Binary columns may also be flags, beside another column that holds the class.
    signs = len(binary) == len(columns), all(len(names) == 1 for names in marked)
    are_classes = all(signs) if strictly else any(signs)
    return [*map(as_text, marked)] if len(binary) > 1 and are_classes else []


def _is_image_content(cell: Any) -> bool:
    """Whether the cell holds the image itself, and not its name."""
    return isinstance(cell, Member) or is_in_memory(cell)


def is_label_name(name: str) -> bool:
    return bool(_LABEL_WORDS.intersection(words_of(name)))
