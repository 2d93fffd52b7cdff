"""Decodes an AVIF file with what Pillow ignores: its crop, its colour space and its bit depth."""

import struct
from collections.abc import Iterator
from typing import IO

from PIL import Image

from openset.data.images.colour.metadata import CODE_POINTS, space_of
from openset.data.images.decoded import Decoded, decode_array, orientation_of

_MAX_HEADER = 2**20
_VERSION_AND_FLAGS = 4
Properties = list[tuple[bytes, bytes]]  # each with its type


def decode(file: IO[bytes], image: Image.Image, colour_managed: bool) -> Decoded:
    properties = _main_properties(file)
    if "icc_profile" not in image.info and (points := _code_points(properties)):
        image.info[CODE_POINTS] = points
    space = space_of(image) if colour_managed else None
    box, orientation = _crop_box(properties, *image.size), orientation_of(image)
    # Pillow gives 8 bits, and HDR spends nearly half of those levels on highlights.
    if space and space.is_absolute and (depth := _bit_depth(properties)) > 8:
        import imagecodecs

        file.seek(0)
        left, top, right, bottom = box or (0, 0, *image.size)
        values = imagecodecs.avif_decode(file.read(), 0)[top:bottom, left:right]
        return decode_array(values, orientation)._replace(white=2**depth - 1, space=space)
    image.load()
    return Decoded(image.crop(box) if box else image, orientation, space=space)


def _main_properties(file: IO[bytes]) -> Properties:
    file.seek(0)
    meta = dict(_boxes(dict(_boxes(file.read(_MAX_HEADER))).get(b"meta", b"")[_VERSION_AND_FLAGS:]))
    lists = dict(_boxes(meta.get(b"iprp", b"")))
    if b"pitm" not in meta or b"ipma" not in lists:
        return []
    properties = list(_boxes(lists.get(b"ipco", b"")))
    main_item = int.from_bytes(meta[b"pitm"][_VERSION_AND_FLAGS:])
    return [properties[n - 1] for n in _numbers_of(main_item, lists[b"ipma"]) if n]


def _code_points(properties: Properties) -> tuple[int, int] | None:
    """The primaries and the transfer function. The decoder applies the matrix and the range."""
    for kind, content in properties:
        if kind == b"colr" and content.startswith(b"nclx"):
            return int.from_bytes(content[4:6]), int.from_bytes(content[6:8])
    return None


def _bit_depth(properties: Properties) -> int:
    depths = dict(properties).get(b"pixi", b"")[_VERSION_AND_FLAGS + 1 :]
    return depths[0] if depths else 8


def without_exif(content: bytes) -> bytes:
    """Hides the EXIF item under an unknown type. A rotation is a property, and so is kept."""
    return content.replace(b"\0\0Exif", b"\0\0none", 1)


def _crop_box(properties: Properties, width: int, height: int) -> tuple[int, int, int, int] | None:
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
    """The positions of the item's properties, counted from 1."""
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
