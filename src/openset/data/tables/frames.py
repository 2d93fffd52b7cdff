"""Reads a feature table from a file, an array or a data frame into a `Frame`."""

import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from openset.data.archives import File, locate
from openset.data.names import as_text, clean, folded
from openset.data.sample import Array
from openset.data.sheets import TABLE_SUFFIXES, open_sheet
from openset.data.tables.numbers import decimal_mark
from openset.errors import OpenSetError
from openset.runtime.files import PATH_TYPES
from openset.runtime.messages import listing

ARRAY_LABEL = "label"


@dataclass
class Frame:
    """A feature table. Each column is an array of floats or, if it was read as text, of strings."""

    origin: str
    columns: dict[str, Array]
    lines: Sequence[int] | None = None  # of each row in a text file
    mark: str | None = "."  # the decimal mark of columns that do not show their own
    positional: bool = False  # a bare array, whose columns have no names of their own
    numbers: Sequence[int] | None = None  # of each row in the source, if some were left out
    group: str | None = None  # the column that names each row's group, once that is decided

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def number(self, row: int) -> int:
        return self.numbers[row] if self.numbers else row

    def place(self, row: int) -> str:
        return f"line {self.lines[row]}" if self.lines else f"row {self.number(row)}"

    def where(self, row: int) -> str:
        return f"{self.origin}, {self.place(row)}"

    def without(self, rows: Collection[int]) -> "Frame":
        if not rows:
            return self
        kept = [row for row in range(len(self)) if row not in rows]
        columns = {name: values[kept] for name, values in self.columns.items()}
        lines = self.lines and [self.lines[row] for row in kept]
        return replace(self, columns=columns, lines=lines, numbers=[*map(self.number, kept)])

    def find(self, name: str) -> str | None:
        return name if name in self.columns else self._by_folded.get(folded(name))

    @cached_property
    def _by_folded(self) -> dict[str, str]:
        return {folded(column): column for column in reversed(self.columns)}

    def require(self, names: Iterable[str]) -> list[str]:
        """Each name as this frame spells it. A missing column is an error."""
        found = {name: self.find(name) for name in names}
        if missing := [name for name, column in found.items() if column is None]:
            lacks, has = listing(map(repr, missing)), listing(map(repr, self.columns))
            raise OpenSetError(f"{self.origin} has no column {lacks}; it has {has}")
        return [str(column) for column in found.values()]

    def texts(self, name: str) -> list[str]:
        (column,) = self.require([name])
        return [clean(as_text(value)) for value in self.columns[column].tolist()]


def is_matrix_with_labels(data: Any) -> bool:
    """Whether the data is `(X, y)` with a row of features for each label, and not an image."""
    if not (isinstance(data, tuple) and len(data) == 2):
        return False
    matrix = data[0]
    if isinstance(matrix, list | tuple) and matrix:
        return isinstance(matrix[0], list | tuple | np.ndarray) and _is_flat(matrix[0])
    return len(getattr(matrix, "shape", ())) == 2


def _is_flat(row: Any) -> bool:
    return not any(hasattr(cell, "__len__") and not isinstance(cell, str) for cell in row)


def read_frame(
    data: Any, expected: Sequence[str] = (), label: str | None = None, encoding: str | None = None
) -> Frame:
    """`expected` names help to find a file's header. `label` names the `y` of an `(X, y)`."""
    if isinstance(data, PATH_TYPES):
        frame = _read_file(locate(data, encoding), expected, encoding)
    elif is_matrix_with_labels(data):
        frame, labels = read_frame(data[0]), _column(data[1])
        labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
        if labels.shape != (len(frame),):
            raise OpenSetError(f"there are {len(frame)} rows, but labels of shape {labels.shape}")
        if (label or ARRAY_LABEL) in frame.columns:
            raise OpenSetError(
                f"X has a column {label!r}, which is the name for y; drop or rename it"
            )
        frame.columns[label or ARRAY_LABEL] = labels
    elif hasattr(data, "columns") or isinstance(data, Mapping):
        names = list(data.columns if hasattr(data, "columns") else data)
        _check_distinct("the data frame", [str(name) for name in names])
        frame = _from_arrays("the data frame", {str(name): data[name] for name in names})
    elif isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        frame = read_frame({name: [row.get(name) for row in data] for name in data[0]})
    elif hasattr(data, "items") and set(expected) <= {*map(str, data.keys())} and expected:
        frame = read_frame(dict(data.items()))  # one row of a data frame
    elif not hasattr(data, "__len__") or isinstance(data, bytes):
        raise OpenSetError(
            f"{type(data).__name__} is no form of table. A table is the path of a file, a data "
            "frame, a dict of columns, a list of records, an array, or (X, y)"
        )
    else:
        frame = _from_arrays("the array", {"X": np.atleast_2d(_column(data))})
        frame.positional = True
    if not frame.columns or not len(frame):
        raise OpenSetError(f"{frame.origin} has no rows")
    return frame


def _read_file(path: File, expected: Sequence[str], encoding: str | None) -> Frame:
    if not path.is_file() or path.suffix.lower() not in TABLE_SUFFIXES:
        raise OpenSetError(f"{path} is not a table: a CSV or TSV file, a workbook, Parquet or .npz")
    if path.suffix.lower() == ".npz":
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                return _from_arrays(str(path), dict(arrays))
        except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise OpenSetError(
                f"{path} is damaged, or holds Python objects; save plain arrays"
            ) from error
    table = open_sheet(path, expected, (), encoding)
    _check_distinct(str(path), [name for name in table.columns if name])
    rows = list(table.rows())
    cells = np.array([row for _, row in rows], dtype=object).reshape(len(rows), len(table.columns))
    # A column without a header is a row number.
    columns = {clean(name): cells[:, index] for index, name in enumerate(table.columns) if name}
    mark = decimal_mark(cells.flat, table.delimiter)
    # Where commas separate the cells, a decimal comma in one column says nothing about another.
    shared_mark = None if mark == table.delimiter else mark
    return Frame(str(path), columns, [line for line, _ in rows], shared_mark)


def _from_arrays(origin: str, arrays: Mapping[str, Any]) -> Frame:
    """A matrix `X` becomes the columns `X0`, `X1` and so on."""
    columns: dict[str, Array] = {}
    for name, given in arrays.items():
        values = np.atleast_1d(_column(given))
        if values.ndim > 2:
            raise OpenSetError(
                f"{origin}: {name} has the shape {values.shape}, not that of a table"
            )
        if values.ndim == 1:
            columns[name] = values
        else:
            columns |= {f"{name}{index}": column for index, column in enumerate(values.T)}
    if len({len(values) for values in columns.values()}) > 1:
        shapes = listing(f"{name} {np.shape(values)}" for name, values in arrays.items())
        raise OpenSetError(f"{origin}: the arrays differ in their number of rows: {shapes}")
    return Frame(origin, columns)


def _column(given: Any) -> Array:
    try:
        values = np.asarray(given.detach().cpu() if hasattr(given, "detach") else given)
    except ValueError:
        raise OpenSetError("the rows of a table must all have the same length") from None
    if values.dtype.kind in "fiu":
        return values.astype(np.float64)
    texts = [*map(as_text, values.astype(str).flat if values.dtype.kind == "M" else values.flat)]
    return np.array(texts, dtype=object).reshape(values.shape)


def _check_distinct(origin: str, names: Sequence[str]) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise OpenSetError(f"{origin} has more than one column named {listing(map(repr, twice))}")
