"""The one image reader: any source in, an upright 8-bit RGB square out."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from openset.data.archives import File, Member
from openset.data.images.deep_colour import to_eight_bits
from openset.data.images.formats.decoded import (
    MAX_PIXELS,
    Decoded,
    decode_array,
    decode_image,
    orientation_of,
)
from openset.data.images.formats.decoding import decode_file
from openset.data.images.preprocessing import Preprocessing
from openset.data.sample import Array, Sample, as_digest, digest_of_array
from openset.errors import OpenSetError, TooManyPixelsError, UnreadableInputError

Source = File | bytes | Image.Image | Array
BACKGROUND = "white"
RESIZING_RULE = (
    "Apply the EXIF orientation, blend transparency on white, convert to RGB, and resize the whole "
    "picture to image_size x image_size with Pillow's bicubic filter. Decode a JPEG with Pillow's "
    "draft mode at 1.5 times that size. The input is uint8, batch x height x width x 3."
)
_SIZE_PROBES = 20
_PLAIN_MODES = ("1", "L", "LA", "RGB", "RGBA", "I", "I;16", "F")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def is_in_memory(value: Any) -> bool:
    """Whether it is a picture itself, and not a path to one."""
    is_content = isinstance(value, bytes | bytearray | memoryview | Image.Image)
    return is_content or hasattr(value, "read") or len(getattr(value, "shape", ())) > 1


def as_source(value: Any) -> Source:
    """What `is_in_memory` takes, in a form that any thread may read."""
    if isinstance(value, Image.Image):
        return value
    if hasattr(value, "read"):
        if isinstance(value, io.TextIOBase) or getattr(value, "closed", False):
            raise OpenSetError("an image's file must be open, and in binary mode")
        if hasattr(value, "seekable") and value.seekable():
            value.seek(0)
        return bytes(value.read())
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
    return np.asarray(value)


class OpenImage:
    """A source held open, so that its hash and its pixels come from the same bytes."""

    def __init__(self, content: io.BufferedReader | io.BytesIO | Image.Image | Array) -> None:
        self._content = content

    def digest(self) -> int:
        """64 bits of the SHA-256 of the content."""
        if isinstance(self._content, io.BufferedReader | io.BytesIO):
            self._content.seek(0)
            return as_digest(hashlib.file_digest(self._content, "sha256").digest())
        image = self._content
        details = _meaning_of_values(image) if isinstance(image, Image.Image) else ""
        return digest_of_array(np.asarray(image), details)

    def decode(self, size: int) -> Decoded:
        if isinstance(self._content, Image.Image):
            return decode_image(self._content)
        if isinstance(self._content, np.ndarray):
            return decode_array(self._content)
        self._content.seek(0)
        return decode_file(self._content, size)

    def pixels(self, preprocessing: Preprocessing) -> Array:
        return to_square(self.decode(preprocessing.size), preprocessing)


@contextmanager
def open_image(source: Source) -> Iterator[OpenImage]:
    """Whatever goes wrong with this one input becomes an `UnreadableInputError`."""
    try:
        if isinstance(source, bytes):
            yield OpenImage(io.BytesIO(source))
        elif not isinstance(source, Path | Member):
            yield OpenImage(source)
        elif not source.is_file():
            raise UnreadableInputError("not a readable file" if source.exists() else "no such file")
        else:
            with source.open("rb") as file:
                yield OpenImage(file)
    except UnreadableInputError:
        raise
    except UnidentifiedImageError:
        raise UnreadableInputError("not an image in a supported format") from None
    except Image.DecompressionBombError:
        raise TooManyPixelsError(f"over the limit of {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # decoders raise all kinds of error on damaged files
        raise UnreadableInputError(str(error).strip() or type(error).__name__) from error


def read_pixels(source: Source, preprocessing: Preprocessing) -> Array:
    """size x size x 3 bytes."""
    with open_image(source) as image:
        return image.pixels(preprocessing)


def to_square(decoded: Decoded, preprocessing: Preprocessing) -> Array:
    picture = upright_rgb(decoded, preprocessing)
    return np.asarray(picture.resize((preprocessing.size,) * 2, Image.Resampling.BICUBIC))


def upright_rgb(decoded: Decoded, preprocessing: Preprocessing) -> Image.Image:
    picture = decoded.picture
    if isinstance(picture, np.ndarray):
        values = to_eight_bits(picture, decoded, preprocessing)
        picture = Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
    picture = _opaque_rgb(picture)
    if decoded.orientation in _UPRIGHT:
        picture = picture.transpose(_UPRIGHT[decoded.orientation])
    return picture


def _meaning_of_values(image: Image.Image) -> str:
    """All else that decides how the image looks. Empty if it looks as its bare array does."""
    orientation, transparency = orientation_of(image), image.info.get("transparency")
    if image.mode in _PLAIN_MODES and orientation not in _UPRIGHT and transparency is None:
        return ""
    profile = image.info.get("icc_profile")
    return repr((image.mode, image.getpalette(None), orientation, transparency, profile))


def _opaque_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode == "CMYK" and (profile := picture.info.get("icc_profile")):
        from PIL import ImageCms

        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, "CMYK", "RGB")
        return transform.apply(picture)
    if picture.has_transparency_data:
        background = Image.new("RGBA", picture.size, BACKGROUND)
        picture = Image.alpha_composite(background, picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def typical_size(samples: Sequence[Sample], smallest: int, largest: int) -> int:
    """The longer side of a typical image, kept within these limits."""
    sides = []
    for sample in samples[:: max(1, len(samples) // _SIZE_PROBES)]:
        try:
            with open_image(sample.source) as image:
                picture = image.decode(largest).picture
        except UnreadableInputError:
            continue  # the survey names it
        sides.append(max(picture.shape[:2] if isinstance(picture, np.ndarray) else picture.size))
    return max(smallest, min(largest, int(median(sides or [largest]))))
