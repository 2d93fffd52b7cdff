"""Decodes a JPEG, also one that lacks its end marker, as some cameras and streams write it.

Once that marker is added, libjpeg also accepts a truncated file and fills it with grey. So the
marker is added only to a file that is otherwise whole.
"""

import io
import re
import zlib
from contextlib import suppress
from typing import IO

from PIL import Image

from openset.data.images.decoded import Decoded, decode_image, strips_of
from openset.data.images.pixel_budget import Reservation

_END, _SCAN = b"\xff\xd9", b"\xff\xda"
_COEFFICIENTS = 64
# Coded data, also after each restart marker that a decoder may be waiting for.
_NOISE = bytes(range(254, 0, -3))
_FILLER = _NOISE + b"".join(bytes([0xFF, 0xD0 + number]) + _NOISE for number in range(8))


def decode(file: IO[bytes], image: Image.Image, size: int, reservation: Reservation) -> Decoded:
    whole, reduced = image.size, (size * 3 // 2, size * 3 // 2)
    image.draft(None, reduced)
    # A progressive file is held whole until its last scan, at any scale.
    reservation.hold(*(whole if image.info.get("progressive") else image.size))
    try:
        return decode_image(image)
    except OSError:
        reservation.hold(*whole)
        file.seek(0)
        with suppress(OSError):
            if content := _with_end_marker(file.read()):
                image = Image.open(io.BytesIO(content), formats=["JPEG"])
                image.draft(None, reduced)
                return decode_image(image)
        raise


def _with_end_marker(content: bytes) -> bytes | None:
    """The repaired file, or None if more than the marker is missing."""
    content = content.removesuffix(_END[:1])
    # A decoder that has all its data ignores whatever follows.
    if _has_every_scan(content) and _checksum(content + _END) == _checksum(
        content + _FILLER + _END
    ):
        return content + _END
    return None


def _has_every_scan(content: bytes) -> bool:
    """Whether the scans of a progressive file reach the last bit of each coefficient."""
    with Image.open(file := io.BytesIO(content), formats=["JPEG"]) as image:
        missing = _COEFFICIENTS * len(image.getbands())
        # Pillow has stopped at the first scan. An earlier scan belongs to a thumbnail.
        first = content.rfind(_SCAN, 0, file.tell())
    for scan in re.compile(_SCAN + b"\0.([\1-\4])", re.DOTALL).finditer(content, first):
        components = ord(scan[1])
        start = scan.end() + 2 * components
        band = content[start : start + 3]
        if len(band) == 3 and not band[2] % 16:  # the low half counts the bits still to come
            missing -= components * (band[1] - band[0] + 1)
    return missing <= 0


def _checksum(content: bytes) -> int:
    checksum = 0
    with Image.open(io.BytesIO(content), formats=["JPEG"]) as image:
        for _, strip in strips_of(image):
            checksum = zlib.crc32(strip.tobytes(), checksum)
    return checksum
