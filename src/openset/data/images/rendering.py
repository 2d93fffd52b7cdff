"""Renders a decoded picture as a viewer shows it: upright, opaque, and in 8-bit sRGB."""

import numpy as np
from PIL import Image

from openset.data.images.bit_depth import downsample_values, to_eight_bits
from openset.data.images.colour.metadata import space_of_profile
from openset.data.images.colour.spaces import ColourSpace
from openset.data.images.decoded import (
    STRIP_PIXELS,
    Decoded,
    is_turned,
    strips_of,
    upright,
    upright_size,
)
from openset.data.images.preprocessing import Preprocessing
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
    if preprocessing.resizing:
        return np.asarray(preprocessing.resizing.apply(upright_rgb(decoded, preprocessing), size))
    if decoded.space:
        decoded = downsample_values(decoded, _CONVERTED_SCALE * size)
    picture, space = _in_eight_bits(decoded, preprocessing)
    width, height = upright_size(picture, orientation)
    if space:
        factors = [max(1, side // (_CONVERTED_SCALE * size)) for side in (width, height)]
        picture = _opaque_rgb(_reduced(picture, orientation, *factors), space)
    elif width * height <= STRIP_PIXELS or (_is_opaque_rgb(picture) and not is_turned(orientation)):
        picture = upright(_opaque_rgb(picture), orientation)
    else:
        width = size if 0 < height - size <= _TALL * (width - size) else width
        picture = _from_strips(picture, orientation, width)
    return np.asarray(picture.resize((size, size), _BICUBIC))


def upright_rgb(decoded: Decoded, preprocessing: Preprocessing) -> Image.Image:
    """The rendered picture at its full size."""
    picture, space = _in_eight_bits(decoded, preprocessing)
    if _is_opaque_rgb(picture) and not space:
        return upright(picture, decoded.orientation)
    width, _ = upright_size(picture, decoded.orientation)
    return _from_strips(picture, decoded.orientation, width, space)


def _in_eight_bits(
    decoded: Decoded, preprocessing: Preprocessing
) -> tuple[Image.Image, ColourSpace | None]:
    """The picture, and any colour space left to convert. Deep values are converted here."""
    picture = decoded.picture
    if isinstance(picture, Image.Image):
        return picture, decoded.space
    values = to_eight_bits(picture, decoded, preprocessing)
    space = decoded.space if values is picture else None
    return Image.fromarray(values[..., 0] if values.shape[2] == 1 else values), space


def _from_strips(
    picture: Image.Image, orientation: int, width: int, space: ColourSpace | None = None
) -> Image.Image:
    """The upright picture in opaque RGB, with its rows resized to this width."""
    whole = Image.new("RGB", (width, upright_size(picture, orientation)[1]))
    for top, strip in strips_of(picture, orientation):
        whole.paste(_opaque_rgb(strip, space).resize((width, strip.height), _BICUBIC), (0, top))
    return whole


def _reduced(picture: Image.Image, orientation: int, across: int, down: int) -> Image.Image:
    """The upright picture, with each block of pixels averaged. It is L or RGB, and keeps alpha."""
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
