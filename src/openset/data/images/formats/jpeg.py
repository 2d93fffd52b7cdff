"""A JPEG that lacks only its end marker, as some cameras and streams write it.

Given that marker, libjpeg also finishes a truncated file, with grey for what is missing. So the
file must first show that it is whole.
"""

import io
import re
import zlib

from PIL import Image

from openset.data.images.strips import strips_of

_END, _SCAN = b"\xff\xd9", b"\xff\xda"
_COEFFICIENTS = 64
# Coded data, also after each restart marker that a decoder may be waiting for.
_NOISE = bytes(range(254, 0, -3))
_FILLER = _NOISE + b"".join(bytes([0xFF, 0xD0 + number]) + _NOISE for number in range(8))


def with_end_marker(content: bytes) -> bytes | None:
    """None if more than the marker is missing."""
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
        # Pillow has stopped at the first scan. Any before that is a thumbnail's.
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
