"""How a table's row becomes a vector. Training decides it once, and the model file stores it."""

from dataclasses import dataclass

import numpy as np

from openset.data.names import as_whole, folded
from openset.data.sample import Array
from openset.data.tables.frames import Frame
from openset.data.tables.numbers import TRUTHS, decimal_mark, is_missing_text, parse_number


@dataclass(frozen=True)
class Column:
    """A number, standardised; or a text, as one feature of 0 or 1 for each category."""

    name: str
    categories: tuple[str, ...] = ()
    fill: float = 0.0  # stands in for a missing number
    centre: float = 0.0
    scale: float = 1.0
    wild: tuple[float, ...] = ()  # numbers that count as missing, such as -999
    unfamiliar: float = 0.0  # a new text is this much less than none of each category
    by_meaning: bool = False  # whether `1`, `1.0` and, among truth values, `yes` are one text

    def read(self, frame: Frame, errors: dict[int, str]) -> Array:
        """Numbers, or folded texts; NaN or empty where missing. Faults go to `errors` by row."""
        (name,) = frame.require([self.name])
        if self.categories:
            texts = frame.texts(name)
            same = {text: self._category_of(text) for text in set(texts)}
            return np.array([same[text] for text in texts], dtype=object)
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
            filled = np.where(np.isnan(values) | self.are_wild(values), self.fill, values)
            return (filled[:, None] - self.centre) / self.scale
        # A missing text is a little of each category.
        shared = 1 / len(self.categories) if self.categories[1:] else 0  # a ticked box, or a blank
        one_hot = self._one_hot(values) - self.unfamiliar * self.are_new(values)[:, None]
        return np.where((values == "")[:, None], shared, one_hot)

    def are_wild(self, values: Array) -> Array:
        # At single precision, so that the same table gives the same rows as an array or a file.
        return np.isin(values.astype(np.float32), np.array(self.wild, np.float32))

    def are_new(self, values: Array) -> Array:
        return np.asarray((values != "") & ~self._one_hot(values).any(axis=1))

    def _one_hot(self, values: Array) -> Array:
        return np.asarray(
            values[:, None] == np.array([*map(folded, self.categories)], dtype=object)
        )

    def _category_of(self, text: str) -> str:
        if is_missing_text(text):
            return ""
        if not self.by_meaning:
            return folded(text)
        truths = all(folded(category) in TRUTHS for category in self.categories)
        same = (c for c in self.categories if meaning(c, truths) == meaning(text, truths))
        return folded(next(same, text))


def meaning(text: str, among_truths: bool) -> str | float:
    plain = as_whole(folded(text))
    return TRUTHS.get(plain, plain) if among_truths else plain
