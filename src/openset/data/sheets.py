"""Reads rows and columns from CSV as spreadsheets save it, workbooks, JSON and Parquet."""

import csv
import io
import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from openset.data.archives import File
from openset.data.archives.zips import checked_entries
from openset.data.encodings import decode_text, refuse_pointer
from openset.data.names import as_text, folded
from openset.data.parquet import PARQUET, read_columns
from openset.errors import MissingColumnError, OpenSetError
from openset.runtime.messages import listing, shortened

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_ZIPPED_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".ods")
JSON_SUFFIXES = (".json", ".jsonl")
SHEET_SUFFIXES = (*_TEXT_SUFFIXES, *_ZIPPED_WORKBOOKS, ".xls", PARQUET)
TABLE_SUFFIXES = (*SHEET_SUFFIXES, ".npz")
_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 20
CODE_FENCE = "```"  # around a table that was copied from a chat or a README
_ESCAPED_FORMULA = re.compile(r"^'(?=[=+\-@])")  # as our own CSVs write such text

Rows = Iterator[tuple[int, list[str]]]  # each with its line number
_HEADERS = {"class", "name", "label"}
_TABLES = {*SHEET_SUFFIXES, *JSON_SUFFIXES} - {".txt"}


@dataclass(frozen=True)
class Sheet:
    """A file whose header has been found. Every cell is text."""

    path: File
    read: Callable[[], Rows]
    delimiter: str = ""
    tab: str = ""  # of a workbook
    columns: Sequence[str] = ()
    header_line: int = 0

    def find(self, name: str) -> int | None:
        return find_column(self.columns, name, str(self.path))

    def rows(self) -> Rows:
        width = len(self.columns)
        for line, cells in self.read():
            if line <= self.header_line or cells[:width] == self.columns:
                continue
            if len(cells) < width or any(cells[width:]):
                where = f"{self.path}, line {line} ({shortened(repr(cells[0]))})"
                raise OpenSetError(f"{where}: {len(cells)} cells under a header of {width}")
            yield line, cells[:width]

    def split_at_last_space(self) -> "Sheet":
        """The sheet with two columns, where each line is a path, a space and a label."""

        def read() -> Rows:
            return ((line, cells[0].rsplit(maxsplit=1)) for line, cells in self.read())

        return replace(self, read=read, columns=self.columns[0].rsplit(maxsplit=1))

    def without_header(self) -> "Sheet":
        """The sheet with its header as a row of data, and with columns called 1, 2 and so on."""
        numbers = [str(number + 1) for number in range(len(self.columns))]
        return replace(self, columns=numbers, header_line=self.header_line - 1)


def find_column(columns: Sequence[str], name: str, origin: str) -> int | None:
    """The position of a column; letter case counts only between otherwise equal names."""
    exact = [i for i, column in enumerate(columns) if column == name]
    places = exact or [i for i, column in enumerate(columns) if folded(column) == folded(name)]
    if len(places) > 1:
        raise OpenSetError(f"{origin} has {len(places)} columns named {name!r}")
    return places[0] if places else None


def open_sheet(
    path: File, required: Sequence[str], likely: Collection[str] = (), encoding: str | None = None
) -> Sheet:
    """Find the header: the first row that has the required columns, and most of the likely ones."""
    starts = [
        replace(sheet, columns=_without_blank_end(cells), header_line=line)
        for sheet, first_rows in _candidate_sheets(path, encoding)
        for line, cells in islice(first_rows, _MAX_TITLE_ROWS + 1)
    ]
    if not starts:
        raise OpenSetError(f"{path} is empty")
    wanted = {folded(name) for name in required}

    def found(sheet: Sheet) -> tuple[int, int]:
        names = {folded(column) for column in sheet.columns}
        return len(names & wanted), len(names.intersection(likely))

    best = max(starts, key=lambda sheet: (found(sheet), len(sheet.columns), -sheet.header_line))
    present = {folded(column) for column in best.columns}
    if missing := [name for name in required if folded(name) not in present]:
        header = f"line {best.header_line} has {listing(map(repr, best.columns))}"
        raise MissingColumnError(f"{path} has no column {listing(map(repr, missing))}; {header}")
    tabs = dict.fromkeys(repr(sheet.tab) for sheet in starts if found(sheet) == found(best))
    if len(tabs) > 1:
        raise OpenSetError(f"{path} has several sheets that fit: {listing(tabs)}; save one alone")
    return best


def _without_blank_end(cells: list[str]) -> list[str]:
    return cells[: max(index for index, cell in enumerate(cells) if cell) + 1]


def _candidate_sheets(path: File, encoding: str | None) -> list[tuple[Sheet, Rows]]:
    """Each way to read the file, with rows in which to look for the header."""
    if path.suffix.lower() in _TEXT_SUFFIXES:
        read = partial(_csv_rows, path, text_of(path, encoding))
        return [(Sheet(path, partial(read, d), d), read(d, strict=False)) for d in _DELIMITERS]
    if path.suffix.lower() in (*JSON_SUFFIXES, PARQUET):
        is_json = path.suffix.lower() != PARQUET
        columns = _json_columns(path, encoding) if is_json else read_columns(path)
        rows = partial(_numbered, [list(columns), *zip(*columns.values(), strict=True)])
        return [(Sheet(path, rows), islice(rows(), 1))]
    tabs = _workbook(path).items()
    return [(Sheet(path, partial(_numbered, t), tab=name), _numbered(t)) for name, t in tabs]


def text_of(path: File, encoding: str | None = None) -> str:
    refuse_pointer(path, content := path.read_bytes())
    return decode_text(content, encoding, str(path))


def _csv_rows(path: File, text: str, delimiter: str, *, strict: bool = True) -> Rows:
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    try:
        for row in reader:
            cells = [_ESCAPED_FORMULA.sub("", cell.strip()) for cell in row]
            if any(cells) and not cells[0].startswith(CODE_FENCE):
                yield reader.line_num, cells
    except csv.Error as error:
        if strict:
            raise OpenSetError(f"{path}, line {reader.line_num}: {error}") from None


def _numbered(table: Sequence[Sequence[Any]]) -> Rows:
    for line, row in enumerate(table, start=1):
        if any(cells := [as_text(cell).strip() for cell in row]):
            yield line, cells


def _workbook(path: File) -> dict[str, list[list[Any]]]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    if path.suffix.lower() in _ZIPPED_WORKBOOKS:
        checked_entries(path)
    refuse_pointer(path, content := path.read_bytes())
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        return {n: book.get_sheet_by_name(n).to_python(skip_empty_area=False) for n in shown}
    except CalamineError as error:
        raise OpenSetError(f"{path} is not a workbook that can be read: {error}") from error


def _json_columns(path: File, encoding: str | None) -> dict[str, list[Any]]:
    text = text_of(path, encoding)
    try:
        lines = filter(str.strip, text.split("\n"))
        records = [*map(json.loads, lines)] if path.suffix.lower() == ".jsonl" else json.loads(text)
        if isinstance(records, dict):
            records = _from_fiftyone(records["labels"], records.get("classes"))
        records = [_flattened(**record) for record in records]
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise OpenSetError(f"{path} is not a JSON list of records") from error
    names = dict.fromkeys(name for record in records for name in record)
    return {name: [record.get(name) for record in records] for name in names}


def _from_fiftyone(labels: dict[str, Any], classes: list[str] | None) -> list[dict[str, Any]]:
    """FiftyOne's labels.json gives each image a class, a class's number, or a list of either."""
    names = dict(enumerate(classes or ()))

    def name_of(target: Any) -> Any:
        if isinstance(target, list):
            return [name_of(one) for one in target]
        target = target["label"] if isinstance(target, dict) else target
        return names[target] if names and isinstance(target, int) else target

    return [{"id": image, "label": name_of(target)} for image, target in labels.items()]


def _flattened(**record: Any) -> dict[str, Any]:
    """A task of Label Studio's full export becomes a row of its short one."""
    if not isinstance(record.get("data"), dict):
        return record
    answers: dict[str, set[str]] = {}
    for annotation in record.get("annotations", []):
        for result in [] if annotation.get("was_cancelled") else annotation["result"]:
            if choices := result.get("value", {}).get("choices"):
                answers.setdefault(result["from_name"], set()).update(choices)
    return {**record["data"], **{name: sorted(choices) for name, choices in answers.items()}}


def read_names(path: Path, most: int) -> list[str]:
    """A list of names: a table's column of classes, or a file with one name on each line."""
    if not path.is_file():
        raise OpenSetError(f"there is no file {path}")
    if path.suffix.lower() not in _TABLES:
        lines = (line.strip() for line in text_of(path).splitlines())
        names = [line for line in lines if line and not line.startswith(CODE_FENCE)]
        if not names or _HEADERS.isdisjoint(map(folded, re.split("[,;\t]", names[0]))):
            return names[:most]
    sheet = open_sheet(path, [], _HEADERS)
    headed = [index for index, name in enumerate(sheet.columns) if folded(name) in _HEADERS]
    if len(headed) != 1 and len(sheet.columns) > 1:
        raise OpenSetError(f"{path} has several columns; head only that of the names `class`")
    rows = sheet.rows() if headed else sheet.read()
    return [cells[headed[0] if headed else 0] for _, cells in islice(rows, most)]
