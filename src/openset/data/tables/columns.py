"""How a table's row becomes a vector. Training decides it once, and the model file stores it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from openset.data.names import folded
from openset.data.sample import Array
from openset.data.tables.frames import Frame
from openset.data.tables.numbers import (
    decimal_mark,
    is_missing,
    is_missing_text,
    looks_numeric,
    parse_number,
)
from openset.errors import OpenSetError
from openset.runtime.messages import listing, log

MAX_CATEGORIES = 50
MAX_FEATURES = 5000
_MIN_COUNTING_ROWS = 10


@dataclass(frozen=True)
class Column:
    """A number, standardised; or a text, as one feature of 0 or 1 for each category."""

    name: str
    categories: tuple[str, ...] = ()
    fill: float = 0.0  # stands in for a missing number
    centre: float = 0.0
    scale: float = 1.0

    def read(self, frame: Frame, errors: dict[int, str]) -> Array:
        """Numbers, or folded texts; NaN or empty where missing. Faults go to `errors` by row."""
        (name,) = frame.require([self.name])
        if self.categories:
            texts = ["" if is_missing_text(text) else folded(text) for text in frame.texts(name)]
            return np.array(texts, dtype=object)
        values = frame.columns[name]
        if values.dtype.kind == "f":
            infinite = np.flatnonzero(np.isinf(values)).tolist()
            errors |= dict.fromkeys(infinite, f"column {name!r}: the value is infinite")
            return values
        numbers = np.full(len(values), np.nan)
        mark = decimal_mark(values, "") if frame.lines else None
        for row, cell in enumerate(values):
            try:
                numbers[row] = parse_number(cell, mark or frame.mark)
            except ValueError as error:
                errors[row] = f"column {name!r}: {error}"
        return numbers

    def encode(self, values: Array) -> Array:
        if not self.categories:
            filled = np.where(np.isnan(values), self.fill, values)
            return (filled[:, None] - self.centre) / self.scale
        # A missing text is a little of each category; a new one is none of them.
        shared = 1 / len(self.categories) if self.categories[1:] else 0  # a ticked box, or a blank
        categories = np.array([folded(name) for name in self.categories], dtype=object)
        one_hot = values[:, None] == categories
        return np.where((values == "")[:, None], shared, one_hot)


def fit_columns(
    frame: Frame, names: Sequence[str], rows: Array, *, named: bool, standardise: bool
) -> list[Column]:
    """Statistics come from `rows`. Identifiers are left out unless the user `named` the columns."""
    columns, left_out = [], []
    for name in names:
        texts = [] if frame.columns[name].dtype.kind == "f" else frame.texts(name)
        present = [text for text in texts if not is_missing(text)]
        column: Column | str
        if 2 * sum(map(looks_numeric, present)) >= len(present):
            column = _numeric_column(frame, name, rows, named=named, standardise=standardise)
        else:
            present = [texts[row] for row in rows if not is_missing_text(texts[row])]
            column = _text_column(name, present, named=named)
        if isinstance(column, Column):
            columns.append(column)
        elif named:
            raise OpenSetError(f"{frame.origin}: the column {name!r} cannot be a feature: {column}")
        else:
            left_out.append(f"{name!r} ({column})")
    if left_out:
        log.warning("Left out columns: %s. --features chooses others.", listing(left_out))
    if not columns:
        raise OpenSetError(f"{frame.origin} has no column to use as a feature")
    return columns


def _numeric_column(
    frame: Frame, name: str, rows: Array, *, named: bool, standardise: bool
) -> Column | str:
    errors: dict[int, str] = {}
    everything = Column(name).read(frame, errors)
    for row, error in errors.items():
        raise OpenSetError(f"{frame.where(row)}, {error}")
    values = everything[rows][~np.isnan(everything[rows])]
    if not len(values):
        return "empty"
    # In a table sorted by class, a row number would give the answer away.
    counts_up = (np.diff(everything) > 0).all() and not (everything % 1).any()
    if not named and len(everything) >= _MIN_COUNTING_ROWS and counts_up:
        return "a row number"
    fill = float(np.median(values))
    if not standardise:
        return Column(name, fill=fill)
    spread = float(values.std()) if np.ptp(values) else abs(fill) or 1.0
    return Column(name, fill=fill, centre=float(values.mean()), scale=spread)


def _text_column(name: str, texts: list[str], *, named: bool) -> Column | str:
    categories = sorted({folded(text): text for text in reversed(texts)}.values(), key=folded)
    if not categories:
        return "empty"
    if len(categories) > MAX_CATEGORIES or (not named and 2 * len(categories) > len(texts)):
        return f"{len(categories)} different texts"
    return Column(name, tuple(categories))
