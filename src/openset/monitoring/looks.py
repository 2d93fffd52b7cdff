"""A picture's look is its brightness, sharpness, colour and contrast. Which of them has changed?"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from openset.data.images.near_duplicates import FINGERPRINT_LENGTH, SIDE, fingerprint, light_of
from openset.data.sample import Array

Change = Literal["darker", "brighter", "blurred", "grainy", "tinted", "flatter", "harsher"]
# For each column of a look: the word for a fall and for a rise. The first column that has changed
# gives the word, since darkness also lowers the contrast, and so does blur.
_WORDS: tuple[tuple[Change, Change], ...] = (
    ("darker", "brighter"),
    ("blurred", "grainy"),
    ("tinted", "tinted"),
    ("tinted", "tinted"),
    ("flatter", "harsher"),
)
_FLOOR = 4  # grey levels, so that the noise of a black picture has no great ratios
_MAX_EXAMPLES = 2000


@dataclass(frozen=True)
class LookTuning:
    """Chosen on streams of the training images of Grocery, the signs and the digits."""

    # The usual recent picture must lie beyond all but this share of the earlier ones.
    tail: float = 0.02
    # One new class may well be dark or red, but a mix of many classes has a usual look.
    varied_tail: float = 0.15
    # For each column: the least change that a person would notice. Three are logarithms of ratios.
    noticeable: tuple[float, ...] = (0.3, 0.3, 0.08, 0.08, 0.4)
    min_pictures: int = 20


TUNED = LookTuning()
NO_LOOKS = np.empty((0, len(_WORDS)), np.float32)


def glimpse_of(pixels: Array) -> Array:
    """A few whole rows, which take microseconds to copy and still show the finest detail."""
    return np.asarray(pixels[(np.arange(1, 2 * SIDE, 2) * len(pixels)) // (2 * SIDE)])


def looks_of(glimpses: Sequence[Array]) -> Array:
    """A row for each."""
    if not glimpses:
        return NO_LOOKS
    rows = np.stack(glimpses)
    thumbnails = rows[:, :, (np.arange(1, 2 * SIDE, 2) * rows.shape[2]) // (2 * SIDE)]
    green = rows[..., 1].astype(np.float32)
    detail = np.abs(np.diff(green, 2)).mean((1, 2)) / (green.std((1, 2)) + _FLOOR)
    return _looks(np.stack([*map(fingerprint, thumbnails)]), np.log(detail + 0.005))


def looks_of_examples(fingerprints: Array) -> Array:
    """A fingerprint is too coarse to tell the sharpness, which is NaN."""
    if fingerprints.shape[1:] != (FINGERPRINT_LENGTH,):
        return NO_LOOKS
    some = fingerprints[:: 1 + len(fingerprints) // _MAX_EXAMPLES]
    some = some[~np.isnan(some[:, 0])]
    return _looks(some, np.full(len(some), np.nan))


def _looks(fingerprints: Array, sharpness: Array) -> Array:
    mean, contrast, colour = light_of(fingerprints)
    mean, contrast = mean + _FLOOR, contrast + _FLOOR
    columns = np.log(mean), sharpness, colour / mean[:, None], np.log(contrast)
    return np.column_stack(columns).astype(np.float32)


def can_compare(recent: Array, references: Sequence[Array]) -> bool:
    return len(recent) > 0 and any(len(looks) >= TUNED.min_pictures for looks in references)


def find_change(recent: Array, references: Sequence[Array], *, is_varied: bool) -> Change | None:
    """It must hold against every reference, since a stream may have shown only a few classes."""
    tail = TUNED.varied_tail if is_varied else TUNED.tail
    for column, words in enumerate(_WORDS):
        now, directions = np.median(recent[:, column]), set()
        for looks in references:
            if len(looks) >= TUNED.min_pictures and not np.isnan(looks[0, column]):
                low, usual, high = np.quantile(looks[:, column], [tail, 0.5, 1 - tail])
                has_moved = abs(now - usual) > TUNED.noticeable[column] and not low <= now <= high
                directions.add(int(now > usual) if has_moved else None)
        if len(directions) == 1 and (direction := directions.pop()) is not None:
            return words[direction]
    return None
