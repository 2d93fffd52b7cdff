"""From a decoded picture to what a viewer shows: upright, opaque, 8-bit sRGB."""

from collections.abc import Callable
from functools import partial

import numpy as np
from PIL import Image

from openset.data.images.colour.space import ColourSpace
from openset.data.images.colour.tags import space_of_profile
from openset.data.images.deep_colour import to_eight_bits, with_fewer_values
from openset.data.images.formats.decoded import Decoded
from openset.data.images.preprocessing import Preprocessing
from openset.data.images.strips import STRIP_PIXELS, is_turned, strips_of, upright, upright_size
from openset.data.sample import Array

BACKGROUND = "white"
_BICUBIC = Image.Resampling.BICUBIC
# Colours are converted at no less than this many times the final size. Any smaller, and edges
# would be blended in the file's own colour space.
_CONVERTED_SCALE = 2
# Pillow resizes the rows first, as strips do, unless a picture is far taller than wide.
_TALL = 1.5


def to_square(decoded: Decoded, preprocessing: Preprocessing) -> Array:
    size, orientation = preprocessing.size, decoded.orientation
    if decoded.space:
        decoded = with_fewer_values(decoded, _CONVERTED_SCALE * size)
    picture, space = _in_eight_bits(decoded, preprocessing)
    width, height = upright_size(picture, orientation)
    if space:
        factors = [max(1, side // (_CONVERTED_SCALE * size)) for side in (width, height)]
        picture = _opaque_rgb(_reduced(picture, orientation, *factors), space)
    elif width * height <= STRIP_PIXELS or (_is_opaque_rgb(picture) and not is_turned(orientation)):
        picture = upright(_opaque_rgb(picture), orientation)
    else:
        width = size if 0 < height - size <= _TALL * (width - size) else width
        narrowed = partial(_narrowed, width=width)
        picture = _from_strips(picture, orientation, (width, height), narrowed)
    return np.asarray(picture.resize((size, size), _BICUBIC))


def upright_rgb(decoded: Decoded, preprocessing: Preprocessing) -> Image.Image:
    """At its full size."""
    picture, space = _in_eight_bits(decoded, preprocessing)
    if _is_opaque_rgb(picture) and not space:
        return upright(picture, decoded.orientation)
    size = upright_size(picture, decoded.orientation)
    return _from_strips(picture, decoded.orientation, size, partial(_opaque_rgb, space=space))


def _in_eight_bits(
    decoded: Decoded, preprocessing: Preprocessing
) -> tuple[Image.Image, ColourSpace | None]:
    """With the colour space that is still to be converted. Deep values are converted first."""
    picture = decoded.picture
    if isinstance(picture, Image.Image):
        return picture, decoded.space
    values = to_eight_bits(picture, decoded, preprocessing)
    space = decoded.space if values is picture else None
    return Image.fromarray(values[..., 0] if values.shape[2] == 1 else values), space


def _from_strips(
    picture: Image.Image,
    orientation: int,
    size: tuple[int, int],
    change: Callable[[Image.Image], Image.Image],
) -> Image.Image:
    whole = Image.new("RGB", size)
    for top, strip in strips_of(picture, orientation):
        whole.paste(change(strip), (0, top))
    return whole


def _narrowed(strip: Image.Image, width: int) -> Image.Image:
    return _opaque_rgb(strip).resize((width, strip.height), _BICUBIC)


def _reduced(picture: Image.Image, orientation: int, across: int, down: int) -> Image.Image:
    """Upright, with the mean of each block of pixels, in L or RGB and perhaps with alpha."""
    mode = "L" if picture.mode in ("1", "L", "LA") else "RGB"
    mode += "A" * picture.has_transparency_data
    width, height = upright_size(picture, orientation)
    whole = Image.new(mode, (-(-width // across), -(-height // down)))
    for top, strip in strips_of(picture, orientation, down):
        whole.paste(strip.convert(mode).reduce((across, down)), (0, top // down))
    return whole


def _is_opaque_rgb(picture: Image.Image) -> bool:
    return picture.mode == "RGB" and not picture.has_transparency_data


def _opaque_rgb(picture: Image.Image, space: ColourSpace | None = None) -> Image.Image:
    if picture.mode == "CMYK":
        inks = space_of_profile(picture.info.get("icc_profile"), "CMYK")
        return inks.convert(picture) if inks else picture.convert("RGB")
    if not picture.has_transparency_data:
        picture = space.convert(picture) if space else picture
        return picture if picture.mode == "RGB" else picture.convert("RGB")
    picture = picture.convert("RGBA")
    if space:
        alpha, picture = picture.getchannel("A"), space.convert(picture)
        picture.putalpha(alpha)
    background = Image.new("RGBA", picture.size, BACKGROUND)
    return Image.alpha_composite(background, picture).convert("RGB")
