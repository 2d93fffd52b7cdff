"""A picture as its file or its array holds it, before it is made 8-bit, upright and square."""

from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from openset.data.images.budget import check_size
from openset.data.images.colour.space import ColourSpace
from openset.data.sample import Array
from openset.errors import UnreadableInputError


class Decoded(NamedTuple):
    picture: Image.Image | Array  # an array is height x width x channels, of any depth
    orientation: int = 1  # as in EXIF
    white: int | None = None  # where the file packs fewer bits than the array's type has
    missing: Array | None = None  # a mask of the pixels that hold no data
    space: ColourSpace | None = None  # None for sRGB. A CMYK picture has its profile in `info`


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
    """Accept height x width, with one to four channels last or first."""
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
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # Pillow raises all kinds of error on damaged EXIF, which a viewer ignores
        return 1
    return orientation if isinstance(orientation, int) else 1
