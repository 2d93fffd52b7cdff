"""What Pillow leaves out of an AVIF file: the crop and the code points of its main item."""

import struct
from collections.abc import Iterator
from typing import IO

_MAX_HEADER = 2**20
_VERSION_AND_FLAGS = 4
Properties = list[tuple[bytes, bytes]]  # each with its type


def main_properties(file: IO[bytes]) -> Properties:
    file.seek(0)
    meta = dict(_boxes(dict(_boxes(file.read(_MAX_HEADER))).get(b"meta", b"")[_VERSION_AND_FLAGS:]))
    lists = dict(_boxes(meta.get(b"iprp", b"")))
    if b"pitm" not in meta or b"ipma" not in lists:
        return []
    properties = list(_boxes(lists.get(b"ipco", b"")))
    main_item = int.from_bytes(meta[b"pitm"][_VERSION_AND_FLAGS:])
    return [properties[n - 1] for n in _numbers_of(main_item, lists[b"ipma"]) if n]


def code_points(properties: Properties) -> tuple[int, int] | None:
    """Of the primaries and the transfer function. The decoder applies the matrix and the range."""
    for kind, content in properties:
        if kind == b"colr" and content.startswith(b"nclx"):
            return int.from_bytes(content[4:6]), int.from_bytes(content[6:8])
    return None


def bit_depth(properties: Properties) -> int:
    depths = dict(properties).get(b"pixi", b"")[_VERSION_AND_FLAGS + 1 :]
    return depths[0] if depths else 8


def without_exif(content: bytes) -> bytes:
    """The item gets a type that no reader knows. A turn is a property, and so stays."""
    return content.replace(b"\0\0Exif", b"\0\0none", 1)


def crop_box(properties: Properties, width: int, height: int) -> tuple[int, int, int, int] | None:
    crop = dict(properties).get(b"clap")
    if crop is None:
        return None
    # Four fractions: the size, and how far the centre lies from the whole picture's.
    terms = struct.unpack(">4IiIiI", crop)
    across, down, right, lower = (a / b for a, b in zip(terms[::2], terms[1::2], strict=True))
    left, top = round(right + (width - across) / 2), round(lower + (height - down) / 2)
    box = left, top, left + round(across), top + round(down)
    return box if 0 <= left < box[2] <= width and 0 <= top < box[3] <= height else None


def _boxes(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    start = 0
    while (size := int.from_bytes(content[start : start + 4])) >= 8:
        yield content[start + 4 : start + 8], content[start + 8 : start + size]
        start += size


def _numbers_of(item: int, associations: bytes) -> Iterator[int]:
    """The item's properties, counted from 1."""
    id_size, number_size = 4 if associations[0] else 2, 1 + (associations[3] & 1)
    start = _VERSION_AND_FLAGS + 4  # past the count of entries
    while start < len(associations):
        first = start + id_size + 1
        end = first + associations[first - 1] * number_size
        if int.from_bytes(associations[start : start + id_size]) == item:
            for place in range(first, end, number_size):
                marked = int.from_bytes(associations[place : place + number_size])
                yield marked % 2 ** (8 * number_size - 1)  # the top bit says "essential"
        start = end
