"""Reads the CSV of class descriptions."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from openset.data.names import clean, folded, is_negative, match_classes
from openset.data.sheets import Sheet, open_sheet
from openset.data.tables.numbers import decimal_mark, is_missing_text, parse_number
from openset.errors import OpenSetError
from openset.runtime.messages import listing

MAX_CLASSES = 2000


@dataclass
class Descriptions:
    """By class name, in the model's spelling: a text, which may be empty, or numeric attributes."""

    texts: dict[str, str]
    attributes: dict[str, list[float]]
    unlisted: Sequence[str] = ()  # the model's classes that the file leaves out

    @property
    def names(self) -> list[str]:
        return [*self.texts, *self.attributes]


def read_descriptions(
    path: Path,
    classes: Sequence[str],
    distinct: Sequence[str],
    catch_all: str | None = None,
    *,
    names_suffice: bool = False,
) -> Descriptions:
    """Every one of `classes` must be described, unless `names_suffice` or none is."""
    if not path.is_file():
        raise OpenSetError(f"there is no file {path}")
    table = open_sheet(path, ["class"])
    name_column, text_column = table.find("class") or 0, table.find("description")
    rows = list(islice(table.rows(), MAX_CLASSES + 1))
    if len(rows) > MAX_CLASSES:
        raise OpenSetError(f"{path} describes over {MAX_CLASSES:,} classes, which is the limit")
    written = [clean(cells[name_column]) for _, cells in rows]
    matches = match_classes(written, classes, distinct=distinct)
    names = [classes[matches[name]] if name in matches else name for name in written]

    lines: dict[str, list[int]] = {}
    for name, (line, cells) in zip(names, rows, strict=True):
        if not name or is_negative(name, catch_all):
            raise OpenSetError(f"{path}, line {line}: {name!r} cannot be the name of a class")
        if text_column is not None and is_missing_text(cells[text_column]) and not names_suffice:
            raise OpenSetError(f"{path}, line {line}: {name!r} has no description")
        lines.setdefault(name if name in classes else folded(name), []).append(line)
    if twice := [f"{name!r} (lines {listing(at)})" for name, at in lines.items() if at[1:]]:
        raise OpenSetError(f"{path} describes classes more than once: {listing(twice)}")
    # A column without a header is a row number.
    columns = [index for index, name in enumerate(table.columns) if name and index != name_column]
    missing = [name for name in classes if name not in lines]
    if missing and columns and not (names_suffice and text_column is not None):
        extra = listing(repr(table.columns[column]) for column in columns)
        raise OpenSetError(
            f"{path} must also describe the model's classes {listing(missing, 20)}; "
            f"or delete {extra}, and give the names alone"
        )

    if not columns:
        return Descriptions(dict.fromkeys([*missing, *names], ""), {}, missing)
    if text_column is not None:
        texts = ("" if is_missing_text(text := cells[text_column]) else text for _, cells in rows)
        by_name = dict.fromkeys(missing, "") | dict(zip(names, texts, strict=True))
        return Descriptions(by_name, {}, missing)
    attributes = _attributes(table, rows, name_column, columns)
    return Descriptions({}, dict(zip(names, attributes, strict=True)))


def _attributes(
    table: Sheet, rows: list[tuple[int, list[str]]], name_column: int, columns: list[int]
) -> list[list[float]]:
    mark = decimal_mark((cells[column] for _, cells in rows for column in columns), table.delimiter)

    def number(line: int, cells: list[str], column: int) -> float:
        try:
            if np.isnan(value := parse_number(cells[column], mark)):
                raise ValueError("the value is missing")
        except ValueError as error:
            raise OpenSetError(
                f"{table.path}, line {line} ({cells[name_column]!r}), "
                f"column {table.columns[column]!r}: {error}. "
                "Without a description column, every column must hold numbers"
            ) from None
        return value

    values = [[number(line, cells, column) for column in columns] for line, cells in rows]
    # Yes-or-no attributes can add up by chance.
    if len(values) > 3 and max(values[-1]) > 1 and np.allclose(np.sum(values[:-1], 0), values[-1]):
        line, cells = rows[-1]
        raise OpenSetError(
            f"{table.path}, line {line} ({cells[name_column]!r}) is the total of the rows "
            "above it, not a class; delete it"
        )
    return values
