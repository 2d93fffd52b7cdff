"""A box as a file of its own: a PNG of what the model sees, with its picture in a private chunk.

Any reader takes it for the crop. The review page also shows where the crop lies in its picture.
"""

import io
import math
import struct
from functools import lru_cache
from typing import NamedTuple

from PIL import Image, PngImagePlugin

from openset.data.images.boxes.annotation import scaled
from openset.data.images.boxes.cutting import OF_PICTURE, Cutout, Picture
from openset.data.images.preprocessing import Preprocessing
from openset.data.images.reading import open_image
from openset.data.images.rendering import upright_rgb
from openset.prediction import Box

CHUNK = b"opSt"
_HEAD = struct.Struct(">q4f")  # the picture's digest, and the box in shares of its sides
_AFTER_HEADER = 33  # bytes
_CROP_SIDE, _PICTURE_SIDE = 448, 1024


class Context(NamedTuple):
    group: str
    shares: Box
    jpeg: bytes


def as_png(source: Cutout, preprocessing: Preprocessing) -> bytes:
    with open_image(source, preprocessing) as image:
        crop = upright_rgb(image.decode(preprocessing.decoded_size), preprocessing)
    scale = _CROP_SIDE / math.sqrt(crop.width * crop.height)
    # No side falls below what the model looks at.
    across, down = (min(side, max(round(side * scale), preprocessing.size)) for side in crop.size)
    crop = crop.resize((across, down), Image.Resampling.BICUBIC)
    width, height = source.picture.size or (1, 1)
    shares = scaled(source.box, 1 / width, 1 / height)
    chunks = PngImagePlugin.PngInfo()
    chunks.add(
        CHUNK, _HEAD.pack(source.digest(), *shares) + _small_copy(source.picture, preprocessing)
    )
    crop.info = {}
    crop.save(png := io.BytesIO(), "PNG", compress_level=1, pnginfo=chunks)
    return png.getvalue()


@lru_cache(maxsize=2)
def _small_copy(picture: Picture, preprocessing: Preprocessing) -> bytes:
    with open_image(picture.source, preprocessing) as image:
        whole = upright_rgb(image.decode(_PICTURE_SIDE // 2), preprocessing).copy()
    whole.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    whole.info = {}
    whole.save(jpeg := io.BytesIO(), "JPEG", quality=75)
    return jpeg.getvalue()


def context_in(content: bytes) -> Context | None:
    """`as_png` writes the chunk right after the PNG's header."""
    start = _AFTER_HEADER + 8
    if content[start - 4 : start] != CHUNK or len(content) < start + _HEAD.size:
        return None
    length = int.from_bytes(content[_AFTER_HEADER : start - 4])
    digest, left, top, right, bottom = _HEAD.unpack_from(content, start)
    jpeg = content[start + _HEAD.size : start + length]
    shares = max(0, left), max(0, top), min(1, right), min(1, bottom)
    is_box = shares[0] < shares[2] and shares[1] < shares[3]
    return Context(f"{OF_PICTURE}{digest}", shares, jpeg) if is_box else None
