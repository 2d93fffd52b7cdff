"""Adds what Pillow lacks for a PNG: 16-bit colour, code points, and skipping bad metadata."""

import zlib
from typing import IO

from PIL import Image

from openset.data.images.decoded import Decoded, decode_array, orientation_of

MAGIC = b"\x89PNG"
_SIGNATURE_SIZE, _DEPTH_BYTE = 8, 24
_CODE_POINTS_CHUNK = b"\0\0\0\4cICP"
_ORIENTATION_MARKS = b"eXIf", b"Raw profile type exif", b"XML:com.adobe.xmp"
_METADATA = b"eXIf", b"tEXt", b"zTXt", b"iTXt"


def is_deep(header: bytes) -> bool:
    return header.startswith(MAGIC) and header[_DEPTH_BYTE] == 16


def decode_deep(file: IO[bytes], image: Image.Image) -> Decoded:
    import imagecodecs

    file.seek(0)
    content = file.read()
    # To look for an orientation, Pillow decodes the whole picture.
    may_be_turned = any(mark in content for mark in _ORIENTATION_MARKS)
    orientation = orientation_of(image) if may_be_turned else 1
    return decode_array(imagecodecs.png_decode(content), orientation)


def code_points(file: IO[bytes]) -> tuple[int, int, bool] | None:
    """The `cICP` chunk. Pillow must just have opened the file, and so stand at its pixels."""
    end = file.tell()
    file.seek(0)
    points = file.read(end).partition(_CODE_POINTS_CHUNK)[2][:4]
    return (points[0], points[1], bool(points[3])) if len(points) == 4 else None


def without_damaged_metadata(content: bytes) -> bytes:
    """Drops metadata with a wrong checksum, as a viewer does. Pillow would refuse the file."""
    kept, start = bytearray(content[:_SIGNATURE_SIZE]), _SIGNATURE_SIZE
    while (kind := content[start + 4 : start + 8]).isalpha() and kind != b"IDAT":
        end = start + 12 + int.from_bytes(content[start : start + 4])
        checksum = int.from_bytes(content[end - 4 : end])
        if kind not in _METADATA or zlib.crc32(content[start + 4 : end - 4]) == checksum:
            kept += content[start:end]
        start = end
    return bytes(kept) + content[start:]
