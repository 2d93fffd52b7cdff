"""Reads an image from any source, and gives its hash or an upright square of 8-bit RGB."""

import hashlib
import io
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from openset.data.archives import File, Member
from openset.data.images.colour.metadata import space_of
from openset.data.images.decoded import (
    Decoded,
    decode_array,
    decode_image,
    is_turned,
    orientation_of,
)
from openset.data.images.formats.decoding import decode_file
from openset.data.images.pixel_budget import MAX_PIXELS, Reservation
from openset.data.images.preprocessing import WHOLE, Preprocessing
from openset.data.images.rendering import to_square, upright_rgb
from openset.data.prefetch import Portable
from openset.data.sample import Array, Sample, as_digest, digest_of_array
from openset.errors import OpenSetError, TooManyPixelsError, UnreadableInputError


class Excerpt(ABC):
    """A source that is part of a larger one: a box in a picture, or a frame of a video."""

    @property
    @abstractmethod
    def whole(self) -> "Source":
        """The file, or the picture in memory, that it lies in."""

    @abstractmethod
    def digest(self) -> int:
        """That of the whole. `Sample.digest` adds the place."""

    @abstractmethod
    def decode(self, size: int, preprocessing: Preprocessing) -> Decoded:
        """As `OpenImage.decode`."""


Source = File | str | Callable[[], bytes] | bytes | Image.Image | Array | Excerpt
PLAIN = Preprocessing(0, colour_managed=True)  # for a look at a picture where there is no model
_BLOCK = 2**16  # bytes
_SAMPLED_SIZES = 20
_MAX_PORTABLE_BYTES = 2**18
_PLAIN_MODES = ("1", "L", "LA", "RGB", "RGBA", "I", "I;16", "F")


def is_in_memory(value: Any) -> bool:
    """Whether the value is an image itself, and not the path of one."""
    is_content = isinstance(value, bytes | bytearray | memoryview | Image.Image)
    return is_content or hasattr(value, "read") or len(getattr(value, "shape", ())) > 1


def as_source(value: Any) -> Source:
    """Converts an image in memory to a form that any thread may read."""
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


@dataclass
class OpenImage:
    """A source that is held open, so that its hash and its pixels come from the same bytes."""

    content: io.BufferedReader | io.BytesIO | Image.Image | Array | Excerpt
    preprocessing: Preprocessing
    reservation: Reservation

    def digest(self) -> int:
        """64 bits of the SHA-256 of the content."""
        if isinstance(self.content, io.BufferedReader | io.BytesIO):
            self.content.seek(0)
            sha256 = hashlib.sha256()
            while block := self.content.read(_BLOCK):  # `file_digest` clears a large buffer first
                sha256.update(block)
            return as_digest(sha256.digest())
        image = self.content
        if isinstance(image, Excerpt):
            return image.digest()
        if not isinstance(image, Image.Image):
            return digest_of_array(image)
        self.reservation.hold(*image.size)
        values, details = np.asarray(image), _appearance_metadata(image)
        if self.preprocessing.colour_managed and (space := space_of(image)):
            details += space.name
        return digest_of_array(values, details)

    def decode(self, size: int) -> Decoded:
        """A large picture may come at a smaller scale, with both sides still above `size`."""
        content, is_managed = self.content, bool(self.preprocessing.colour_managed)
        if isinstance(content, Excerpt):
            return content.decode(size, self.preprocessing)
        if isinstance(content, Image.Image):
            self.reservation.hold(*content.size)
            return decode_image(content)._replace(space=space_of(content) if is_managed else None)
        if isinstance(content, np.ndarray):
            decoded = decode_array(content)
            self.reservation.hold(*decoded.size)
            return decoded
        content.seek(0)
        return decode_file(content, size, self.reservation, colour_managed=is_managed)

    def pixels(self) -> Array:
        return to_square(self.decode(self.preprocessing.decoded_size), self.preprocessing)


@contextmanager
def open_image(source: Source, preprocessing: Preprocessing = PLAIN) -> Iterator[OpenImage]:
    """Any failure with this input becomes an `UnreadableInputError`.

    The decoded pixels count against the pixel budget until the context ends.
    """
    reservation = Reservation()
    try:
        with content_of(source) as content:
            yield OpenImage(content, preprocessing, reservation)
    except UnreadableInputError:
        raise
    except UnidentifiedImageError:
        raise UnreadableInputError("not an image in a supported format") from None
    except Image.DecompressionBombError:
        raise TooManyPixelsError(f"over the limit of {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # decoders raise all kinds of error on damaged files
        raise UnreadableInputError(str(error).strip() or type(error).__name__) from error
    finally:
        reservation.release()


def content_of(source: Source) -> AbstractContextManager[Any]:
    if isinstance(source, str | Path):
        if not os.path.isfile(source):  # noqa: PTH113
            exists = Path(source).exists()
            raise UnreadableInputError("not a readable file" if exists else "no such file")
        return open(source, "rb", _BLOCK)  # noqa: PTH123
    if isinstance(source, Member):
        if not source.is_file():
            raise UnreadableInputError("not a readable file" if source.exists() else "no such file")
        return source.open()
    content = source() if callable(source) else source
    return nullcontext(io.BytesIO(content) if isinstance(content, bytes) else content)


def portable_image(sample: Sample) -> Portable:
    """A PIL image has no portable form, since pickling would decode it and lose its format. Nor has
    an excerpt, since each worker would decode the whole again."""
    source = sample.source
    if isinstance(source, str | Path):
        source = str(source)
    elif isinstance(source, Member) and source.is_file():
        try:
            source = source.archive.reader(source.parts)
        except OpenSetError:  # reading it here names the fault
            return None
    elif not isinstance(source, bytes | np.ndarray) or _size_of(source) > _MAX_PORTABLE_BYTES:
        return None
    return source, sample.frame, sample.box


def _size_of(content: bytes | Array) -> int:
    return len(content) if isinstance(content, bytes) else content.nbytes


def read_pixels(source: Source, preprocessing: Preprocessing) -> Array:
    """An array of size x size x 3 bytes."""
    with open_image(source, preprocessing) as image:
        return image.pixels()


def read_upright(source: Source, preprocessing: Preprocessing) -> Image.Image:
    """The picture at its full size."""
    with open_image(source, preprocessing) as image:
        return upright_rgb(image.decode(WHOLE), preprocessing).copy()


def _appearance_metadata(image: Image.Image) -> str:
    """The metadata that changes how the image looks, or nothing if its array says it all."""
    orientation, transparency = orientation_of(image), image.info.get("transparency")
    if image.mode in _PLAIN_MODES and not is_turned(orientation) and transparency is None:
        return ""
    profile = image.info.get("icc_profile")
    return repr((image.mode, image.getpalette(None), orientation, transparency, profile))


def typical_size(samples: Sequence[Sample], smallest: int, largest: int) -> int:
    """The median of the longer sides of a few images, kept within these limits."""
    sides = []
    for sample in samples[:: max(1, len(samples) // _SAMPLED_SIZES)]:
        try:
            with open_image(sample.source) as image:
                sides.append(max(image.decode(largest).size))
        except UnreadableInputError:
            continue  # the check before training reports it
    return max(smallest, min(largest, int(median(sides or [largest]))))
