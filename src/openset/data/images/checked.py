"""What the check keeps of each image. Worker processes import this, so it needs no SciPy."""

import io
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self

import numpy as np
from PIL import Image

from openset.data.images.near_duplicates import (
    FINGERPRINT_LENGTH,
    SIDE,
    find_originals,
    fingerprint,
    make_thumbnail,
)
from openset.data.images.preprocessing import is_blank
from openset.data.sample import Array, Checked, Sample, digest_of_array
from openset.runtime.scratch import ScratchFile

_THUMBNAIL = (SIDE, SIDE, 3)
_HEADER = struct.Struct("<q??")


@dataclass(slots=True)
class CheckedImage(Checked):
    """Its thumbnail and its fingerprint lie side by side, in memory or in a file."""

    is_blank: bool = False
    is_grey: bool = False
    held_in: bytes | ScratchFile = b""
    offset: int = 0

    def __reduce__(self) -> tuple[Any, ...]:
        """Several times faster than the default, for the one process that takes in all results."""
        own = self.is_blank, self.is_grey, self.held_in, self.offset
        return type(self), (self.sample, self.digests, self.pixel_digest, self.values, *own)

    @classmethod
    def fingerprints_of(cls, samples: Sequence[Self]) -> Array:
        return _column(samples, math.prod(_THUMBNAIL), (FINGERPRINT_LENGTH,), np.float32)

    @classmethod
    def edited_from(cls, samples: Sequence[Self], fingerprints: Array) -> list[int]:
        return find_originals(thumbnails_of(samples), fingerprints)

    @classmethod
    def from_bytes(cls, sample: Sample, digest: int, content: bytes) -> Self:
        pixel_digest, blank, grey = _HEADER.unpack_from(content)
        return cls(sample, [digest], pixel_digest, None, blank, grey, content[_HEADER.size :])

    def to_bytes(self) -> bytes:
        assert isinstance(self.held_in, bytes)
        return _HEADER.pack(self.pixel_digest, self.is_blank, self.is_grey) + self.held_in

    @property
    def thumbnail(self) -> Array:
        return np.asarray(thumbnails_of([self])[0])


def checked_image(sample: Sample, digest: int, pixels: Array) -> CheckedImage:
    thumbnail = make_thumbnail(picture := Image.fromarray(pixels))
    values = thumbnail.tobytes()
    flags = is_blank(picture), values[::3] == values[1::3] == values[2::3]
    held = values + fingerprint(thumbnail).tobytes()
    return CheckedImage(sample, [digest], digest_of_array(pixels), None, *flags, held)


def thumbnails_of(images: Sequence[CheckedImage]) -> Array:
    return _column(images, 0, _THUMBNAIL, np.uint8)


def move_to_disk(images: Sequence[CheckedImage]) -> None:
    """The file is read and not mapped, since the pages of a map would stay in memory."""
    scratch = ScratchFile()
    with scratch.filling("the thumbnails") as file:
        offset = 0
        for image in images:
            if isinstance(held := image.held_in, bytes):
                image.held_in, image.offset = scratch, offset
                offset += file.write(held)


def _column(
    images: Sequence[CheckedImage], start: int, shape: tuple[int, ...], dtype: Any
) -> Array:
    """The array that each image holds from byte `start` on, stacked."""
    content, size = bytearray(), math.prod(shape) * np.dtype(dtype).itemsize
    for held, run in groupby(images, lambda image: image.held_in):
        with io.BytesIO(held) if isinstance(held, bytes) else held.path.open("rb") as file:
            for image in run:
                file.seek(image.offset + start)
                content += file.read(size)
    return np.frombuffer(content, dtype).reshape(len(images), *shape)
