"""Maps pixels of more than 8 bits to 8 bits, with one range so that brightness is comparable."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from openset.data.images.decoded import Decoded, row_ranges
from openset.data.images.preprocessing import Preprocessing, ValueRange
from openset.data.sample import Array
from openset.errors import UnreadableInputError

_MAX_CLIPPED_SHARE = 0.25  # a judgement, like the tolerance
# Resampling and rounding overshoot a range by a little.
_TOLERANCE = 0.02


class ValueExtent(NamedTuple):
    """The darkest and brightest value of a deep picture."""

    is_float: bool
    low: float
    high: float


def extent_of(decoded: Decoded) -> ValueExtent | None:
    values = decoded.picture
    if not isinstance(values, np.ndarray) or values.dtype in (np.uint8, np.bool_):
        return None
    if decoded.space and decoded.space.is_absolute:
        return None
    colour = values[..., : 3 if values.shape[-1] >= 3 else 1]
    colour = colour if decoded.missing is None else colour[~decoded.missing]
    return ValueExtent(values.dtype.kind == "f", float(colour.min()), float(colour.max()))


def choose_range(extents: Sequence[ValueExtent], *, is_float: bool) -> ValueRange | None:
    """The smallest usual range that holds the training pictures, unless they barely use it."""
    extents = [extent for extent in extents if extent.is_float == is_float]
    if not extents:
        return None
    low, high = min(e.low for e in extents), max(e.high for e in extents)
    usual = [2.0**bits - 1 for bits in ([1] if is_float else []) + [8, 10, 12, 14, 16]]
    white = next((top for top in usual if high <= top * (1 + _TOLERANCE * is_float)), None)
    if white and low >= -_TOLERANCE * white and high - low >= white / 4:
        return 0.0, white
    return low, high if high > low else low + 1


def downsample_values(decoded: Decoded, side: int) -> Decoded:
    """Averages blocks of deep values, down to no less than `side`. Hidden pixels prevent it."""
    values = decoded.picture
    if not isinstance(values, np.ndarray) or values.itemsize == 1 or values.shape[2] in (2, 4):
        return decoded
    if decoded.missing is not None:
        return decoded
    height, width = values.shape[:2]
    rows, columns = (np.arange(0, n, max(1, n // side)) for n in (height, width))
    bands = np.stack([band.mean(0, np.float32) for band in np.split(values, rows[1:])])
    means = np.add.reduceat(bands, columns, axis=1) / np.diff(columns, append=width)[:, None]
    means = means if values.dtype.kind == "f" else np.rint(means)
    return decoded._replace(picture=means.astype(values.dtype))


def to_eight_bits(values: Array, decoded: Decoded, preprocessing: Preprocessing) -> Array:
    """Map height x width x channels onto 0..255, and deep colours to sRGB.

    Alpha keeps the range of its type.
    """
    if values.dtype == np.uint8:
        return values
    if values.dtype == np.bool_:
        return values.astype(np.uint8) * 255
    stored = preprocessing.float_range if values.dtype.kind == "f" else preprocessing.integer_range
    if decoded.space and decoded.space.is_absolute:
        stored = None
    black, white = stored or (0.0, _type_white(values.dtype))
    white = min(white, decoded.white or white) if not black else white
    height, width, channels = values.shape
    colours, clipped = 3 if channels >= 3 else 1, 0
    result = np.empty(values.shape, np.uint8)
    for rows in row_ranges(width, height):
        scaled = values[rows].astype(np.float32)
        colour = scaled[..., :colours]
        colour -= black
        colour /= white - black
        scaled[..., colours:] /= decoded.white or _type_white(values.dtype)
        if decoded.missing is not None:
            colour[decoded.missing[rows]] = 0
        clipped += int(np.count_nonzero((colour < -_TOLERANCE) | (colour > 1 + _TOLERANCE)))
        np.clip(scaled, 0, 1, out=scaled)
        if decoded.space:
            colour[:] = decoded.space.convert_values(colour)
        scaled *= 255
        result[rows] = np.rint(scaled, out=scaled)
    if clipped > _MAX_CLIPPED_SHARE * height * width * colours:
        raise UnreadableInputError(
            f"its values run from {values.min():g} to {values.max():g}, "
            f"but this model reads {values.dtype} pixels from {black:g} to {white:g}"
        )
    return result


def _type_white(dtype: np.dtype[np.generic]) -> float:
    if dtype.kind == "f":
        return 1.0
    # Wider integers are nearly always 8-bit values in NumPy's default type.
    return 2.0 ** (16 - (dtype.kind == "i")) - 1 if dtype.itemsize == 2 else 255.0
