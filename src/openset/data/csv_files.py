"""The one reader of CSV and TSV files, as spreadsheets save them."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from openset.data.names import folded
from openset.errors import MissingColumnError, OpenSetError
from openset.runtime.messages import listing

CSV_SUFFIXES = (".csv", ".tsv")
TABLE_SUFFIXES = (*CSV_SUFFIXES, ".npz")
_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 20
_ESCAPED_FORMULA = re.compile(r"^'(?=[=+\-@])")  # as our own CSVs write such text


@dataclass(frozen=True)
class CsvFile:
    """A file whose header has been found. Every cell is text."""

    path: Path
    delimiter: str
    columns: list[str]
    header_line: int

    def find(self, name: str) -> int | None:
        """The position of a column; letter case counts only between otherwise equal names."""
        exact = [i for i, column in enumerate(self.columns) if column == name]
        places = exact or [i for i, c in enumerate(self.columns) if folded(c) == folded(name)]
        if len(places) > 1:
            raise OpenSetError(f"{self.path} has {len(places)} columns named {name!r}")
        return places[0] if places else None

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each data row with its line number."""
        width = len(self.columns)
        for line, cells in _read(self.path, self.delimiter, strict=True):
            if line <= self.header_line or cells[:width] == self.columns:
                continue
            if len(cells) < width or any(cells[width:]):
                where = f"{self.path}, line {line} ({cells[0]!r})"
                raise OpenSetError(f"{where}: {len(cells)} cells under a header of {width}")
            yield line, cells[:width]


def open_csv(path: Path, required: Sequence[str]) -> CsvFile:
    """Find the header: the first row that, under some delimiter, has the required columns."""
    wanted = {folded(name) for name in required}
    starts = [
        CsvFile(path, delimiter, _without_blank_end(cells), line)
        for delimiter in _DELIMITERS
        for line, cells in islice(_read(path, delimiter, strict=False), _MAX_TITLE_ROWS + 1)
    ]
    if not starts:
        raise OpenSetError(f"{path} is empty")

    def found(table: CsvFile) -> int:
        return len(wanted & {folded(column) for column in table.columns})

    best = max(starts, key=lambda table: (found(table), len(table.columns), -table.header_line))
    present = {folded(column) for column in best.columns}
    missing = [name for name in required if folded(name) not in present]
    if missing:
        header = f"line {best.header_line} has {listing(map(repr, best.columns))}"
        raise MissingColumnError(f"{path} has no column {listing(map(repr, missing))}; {header}")
    return best


def _without_blank_end(cells: list[str]) -> list[str]:
    return cells[: max(index for index, cell in enumerate(cells) if cell) + 1]


def _read(path: Path, delimiter: str, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=strict)
        try:
            for row in reader:
                cells = [_ESCAPED_FORMULA.sub("", cell.strip()) for cell in row]
                if any(cells):
                    yield reader.line_num, cells
        except UnicodeDecodeError:
            raise OpenSetError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
        except csv.Error as error:
            if strict:
                raise OpenSetError(f"{path}, line {reader.line_num}: {error}") from None
