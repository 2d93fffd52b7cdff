"""What the store keeps of a picture, and what the page shows of it."""

import io
import math
import struct
from contextlib import suppress
from threading import BoundedSemaphore

from PIL import Image, JpegImagePlugin

from openset.data.images.boxes.annotation import scaled
from openset.data.images.boxes.crop_files import CHUNK, context_in
from openset.data.images.preprocessing import Preprocessing
from openset.data.images.reading import open_image
from openset.data.images.rendering import upright_rgb
from openset.objects.drawing import Caption, drawn
from openset.prediction import Box
from openset.runtime.cores import usable_cores
from openset.serving import limits

_PNG_START, _JPEG_START, _JPEG_END = b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"\xff\xd9"
# These hold pixels, colours and scale, and nothing about a place or a person.
_PLAIN_CHUNKS = b"IHDR PLTE IDAT IEND tRNS gAMA cHRM sRGB iCCP cICP sBIT bKGD pHYs".split()
_PLAIN_CHUNKS.append(CHUNK)
_PLAIN_SEGMENTS = b"JFIF\0", b"ICC_PROFILE\0", b"Adobe"
_HEADER_BYTES = 10_000
_LOSSLESS_PIXELS = 512**2  # in a larger picture, JPEG's errors vanish as the model shrinks it
_LONGEST_SIDE = 8000
_decoding = BoundedSemaphore(min(usable_cores(), 4))


def kept_copy(content: bytes, preprocessing: Preprocessing) -> bytes:
    """A small file with only pixels is kept as it is. Any other is encoded anew, and bounded."""
    with suppress(OSError, SyntaxError, struct.error):  # Pillow's errors for a faulty head
        if len(content) <= limits.MAX_KEPT_BYTES and _is_plain(content):
            return content
    least = 3 * preprocessing.size // 2  # no side falls below what the model looks at
    with _decoding, open_image(content, preprocessing) as image:
        side = max(least, math.isqrt(limits.MAX_KEPT_PIXELS) // 2)
        picture = upright_rgb(image.decode(side), preprocessing)
        scale = math.sqrt(limits.MAX_KEPT_PIXELS / (picture.width * picture.height))
        width, height = (min(s, max(int(s * scale), least), _LONGEST_SIDE) for s in picture.size)
        picture = picture.resize((width, height), Image.Resampling.BICUBIC)
    if width * height <= max(_LOSSLESS_PIXELS, least**2):
        return _encoded(picture, "PNG", compress_level=1)
    return _encoded(picture, "JPEG", quality=95)


def preview(
    content: bytes, preprocessing: Preprocessing, side: int, shares: Box | None = None
) -> bytes:
    """A new JPEG, since a browser reads few formats and must never get a client's own bytes.

    `shares` are the edges of a box to mark on it.
    """
    with _decoding, open_image(content, preprocessing) as image:
        picture = upright_rgb(image.decode(side), preprocessing)
        picture.thumbnail((side, side), Image.Resampling.BICUBIC)
    if shares:
        picture = drawn(picture, [Caption(scaled(shares, *picture.size), "", True)])
    return _encoded(picture, "JPEG", quality=88)


def _encoded(picture: Image.Image, kind: str, **options: int) -> bytes:
    picture.info = {}  # Pillow would write some of it again
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def _is_plain(content: bytes) -> bool:
    """Whether it is a PNG or a JPEG with no metadata, no padding and nothing after its end."""
    spare = _HEADER_BYTES
    if content.startswith(_PNG_START):
        place, kind = len(_PNG_START), b""
        while kind != b"IEND" and place + 12 <= len(content):
            length, kind = struct.unpack_from(">I4s", content, place)
            if kind not in _PLAIN_CHUNKS:
                return False
            place += length + 12
        width, height = struct.unpack_from(">II", content, 16)
        is_plain = place == len(content)
        spare += len(context.jpeg) if (context := context_in(content)) else 0
    elif content.startswith(_JPEG_START):
        header = JpegImagePlugin.JpegImageFile(io.BytesIO(content))
        width, height = header.size
        is_plain = content.find(_JPEG_END) == len(content) - 2
        is_plain &= all(segment.startswith(_PLAIN_SEGMENTS) for _, segment in header.applist)
    else:
        return False
    return is_plain and bool(len(content) <= 8 * width * height + spare)
