"""How a table's column is encoded. Training decides that once, and the model file stores it."""

import math
import zlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement, count
from typing import Self

import numpy as np

from openset.data.names import as_whole, folded
from openset.data.sample import Array
from openset.data.tables.frames import Frame
from openset.data.tables.numbers import TRUTHS, decimal_mark, is_missing_text, parse_number


@dataclass(frozen=True)
class Column:
    """A numeric column, which is standardised, or a column of texts, which is one-hot encoded."""

    name: str
    categories: tuple[str, ...] = ()
    fill: float = 0.0  # stands in for a missing number
    centre: float = 0.0
    scale: float = 1.0
    wild: tuple[float, ...] = ()  # numbers that count as missing, such as -999
    unfamiliar: float = 0.0  # a new text is encoded as minus this value in each category
    by_meaning: bool = False  # whether `1`, `1.0` and, among truth values, `yes` are one text
    # Models of formats 1 to 3 have None in the following fields.
    learned: tuple[str, ...] | None = None  # texts that came after training, in their order
    hashes_new_texts: bool | None = None  # whether a row's hash tells two new texts apart
    gap_cost: float | None = None  # the emptiness that each missing value beyond `usual_gaps` adds
    usual_gaps: int | None = None  # how many values a row may lack; the same in every column

    @property
    def width(self) -> int:
        return len(self.categories) or 1

    @property
    def places(self) -> dict[str, Array]:
        """The encoding of each known text, by its folded spelling.

        A learned text gets no feature of its own, so that stored embeddings stay valid. It is the
        sum of two categories or, once those sums are taken, of three. So it lies at a distance of 1
        or more from any other text.
        """
        sums = (s for n in count(1) for s in combinations_with_replacement(range(self.width), n))
        pairs = zip(self.known_texts, sums, strict=False)
        return {folded(text): np.bincount(axes, minlength=self.width) for text, axes in pairs}

    @property
    def encoded_gap(self) -> Array:
        if not self.categories:
            return np.array([(self.fill - self.centre) / self.scale])
        # A missing text is a little of each category, unless the only one is a ticked box.
        return np.full(self.width, 1 / self.width if self.width > 1 else 0.0)

    def having_learned(self, texts: Iterable[str]) -> Self:
        """The column with these texts as known ones. They must be spelled as `read` gives them."""
        new = {self._meaning(text): text for text in sorted(set(texts))}
        return replace(self, learned=(*(self.learned or ()), *new.values())) if new else self

    def read(self, frame: Frame, errors: dict[int, str]) -> Array:
        """Numbers or folded texts, with NaN or "" where missing. Faults go into `errors` by row."""
        (name,) = frame.require([self.name])
        if self.categories:
            return self.as_known(frame.texts(name))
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

    def as_known(self, texts: Collection[str]) -> Array:
        """Each text folded and spelled as the known text of its meaning, or empty if missing."""
        known = {self._meaning(text): text for text in reversed(self.known_texts)}
        same = {
            text: "" if is_missing_text(text) else folded(known.get(self._meaning(text), text))
            for text in set(texts)
        }
        return np.array([same[text] for text in texts], dtype=object)

    def encode(self, values: Array) -> Array:
        if not self.categories:
            filled = np.where(self.are_gaps(values), self.fill, values)
            return (filled[:, None] - self.centre) / self.scale
        places = {**self.places, "": self.encoded_gap}
        unknown = np.full(self.width, 0 - self.unfamiliar)
        number = {text: row for row, text in enumerate(places)}
        return np.array([*places.values(), unknown])[[number.get(text, -1) for text in values]]

    def encode_for_hash(self, values: Array) -> Array:
        """Encodes as before any text was learned, so that stored examples keep their hashes."""
        trained = replace(self, learned=None)
        encoded = trained.encode(values)
        if self.hashes_new_texts:
            new = trained.are_new(values)
            codes = [
                zlib.crc32(text.encode(errors="replace")) for text in map(as_whole, values[new])
            ]
            encoded[new, 0] = np.negative(codes)
        return encoded

    def are_gaps(self, values: Array) -> Array:
        return np.asarray(
            values == "" if self.categories else np.isnan(values) | self.are_wild(values)
        )

    def are_wild(self, values: Array) -> Array:
        # At single precision, so that the same table gives the same rows as an array or a file.
        return np.isin(values.astype(np.float32), np.array(self.wild, np.float32))

    def are_new(self, values: Array) -> Array:
        known = {"", *map(folded, self.known_texts)}
        return np.array([text not in known for text in values], bool)

    @property
    def known_texts(self) -> tuple[str, ...]:
        return *self.categories, *(self.learned or ())

    def _meaning(self, text: str) -> str | float:
        if not self.by_meaning:
            return folded(text)
        return meaning(text, all(folded(category) in TRUTHS for category in self.categories))


def outlier_distance(n_columns: int) -> float:
    """A distance that no two rows of standardised features are likely to have."""
    return 2 * math.sqrt(n_columns) + 2


def meaning(text: str, among_truths: bool) -> str | float:
    plain = as_whole(folded(text))
    return TRUTHS.get(plain, plain) if among_truths else plain
