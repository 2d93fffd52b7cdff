"""A decoded picture, before it is made 8-bit, upright and square.

A large picture is processed in strips, so that no step needs a second copy of it.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from openset.data.images.colour.spaces import ColourSpace
from openset.data.images.pixel_budget import check_size
from openset.data.sample import Array
from openset.errors import UnreadableInputError
from openset.prediction import Box

STRIP_PIXELS = 2**20
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = {5, 6, 7, 8}
_TOP_IS_STORED_LAST = {3, 4, 7, 8}
_LEFT_IS_STORED_LAST = {2, 3, 6, 7}


class Decoded(NamedTuple):
    picture: Image.Image | Array  # an array is height x width x channels, of any depth
    orientation: int = 1  # as in EXIF
    white: int | None = None  # where the file packs fewer bits than the array's type has
    missing: Array | None = None  # a mask of the pixels that hold no data
    space: ColourSpace | None = None  # None for sRGB. A CMYK picture has its profile in `info`

    @property
    def size(self) -> tuple[int, ...]:
        picture = self.picture
        return picture.size if isinstance(picture, Image.Image) else picture.shape[1::-1]


def decode_image(image: Image.Image) -> Decoded:
    check_size(*image.size)
    image.load()
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image)
        # Pillow widens some 16-bit files to 32 bits.
        if image.mode == "I" and image.format == "PPM":
            values = values.astype(np.uint16)
        return decode_array(values, orientation_of(image))
    return Decoded(image, orientation_of(image))


def decode_array(values: Array, orientation: int = 1) -> Decoded:
    """Accepts height x width, with one to four channels on the last or the first axis."""
    if values.ndim == 2:
        values = values[..., None]
    elif values.ndim == 3 and values.shape[0] <= 4 < values.shape[2]:
        values = values.transpose(1, 2, 0)
    if values.ndim != 3 or values.shape[2] > 4 or not values.size:
        raise UnreadableInputError(f"the shape {values.shape} is not that of one picture")
    if values.dtype.kind not in "buif":
        raise UnreadableInputError(f"{values.dtype} values are not pixels")
    check_size(values.shape[1], values.shape[0])
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise UnreadableInputError("it holds NaN or infinite pixels")
    return Decoded(values, orientation)


def orientation_of(image: Image.Image) -> int:
    return _orientation(image.getexif)


def orientation_in(header: Image.Image) -> int:
    """Of a picture that is not decoded. A PNG's own method would decode it."""
    return _orientation(partial(Image.Image.getexif, header))


def _orientation(read_exif: Callable[[], Image.Exif]) -> int:
    try:
        orientation = read_exif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # Pillow raises all kinds of error on damaged EXIF, which a viewer ignores
        return 1
    return orientation if isinstance(orientation, int) else 1


def is_turned(orientation: int) -> bool:
    return orientation in _UPRIGHT


def is_sideways(orientation: int) -> bool:
    return orientation in _SIDEWAYS


def stored_box(shares: Box, orientation: int) -> Box:
    """Where a box of the upright picture lies in the stored one. Edges are shares of the sides."""
    left, top, right, bottom = shares
    if orientation in _LEFT_IS_STORED_LAST:
        left, right = 1 - right, 1 - left
    if orientation in _TOP_IS_STORED_LAST:
        top, bottom = 1 - bottom, 1 - top
    return (top, left, bottom, right) if orientation in _SIDEWAYS else (left, top, right, bottom)


def upright_box(shares: Box, orientation: int) -> Box:
    """The reverse of `stored_box`. Only the two quarter turns do not undo themselves."""
    return stored_box(shares, {6: 8, 8: 6}.get(orientation, orientation))


def upright(picture: Image.Image, orientation: int) -> Image.Image:
    """`orientation` is as in EXIF."""
    return picture.transpose(_UPRIGHT[orientation]) if is_turned(orientation) else picture


def upright_size(picture: Image.Image, orientation: int) -> tuple[int, int]:
    return (picture.height, picture.width) if orientation in _SIDEWAYS else picture.size


def row_ranges(width: int, height: int, multiple: int = 1) -> Iterator[slice]:
    step = max(1, STRIP_PIXELS // width // multiple) * multiple
    return (slice(top, min(top + step, height)) for top in range(0, height, step))


def strips_of(
    picture: Image.Image, orientation: int = 1, multiple: int = 1
) -> Iterator[tuple[int, Image.Image]]:
    """Strips of rows of the upright picture, each with the number of its first row."""
    width, height = upright_size(picture, orientation)
    for rows in row_ranges(width, height, multiple):
        start, stop = rows.start, rows.stop
        if orientation in _TOP_IS_STORED_LAST:
            start, stop = height - stop, height - start
        box = (start, 0, stop, width) if orientation in _SIDEWAYS else (0, start, width, stop)
        yield rows.start, upright(picture.crop(box), orientation)
