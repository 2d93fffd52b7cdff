"""Applies ICC profiles with Little CMS."""

import hashlib
import io
import struct
from functools import lru_cache
from itertools import product

import numpy as np
from PIL import Image, ImageCms

from openset.data.images.colour.spaces import ColourSpace, from_code_points
from openset.data.sample import Array

_SIGNATURES = {"L": b"GRAY", "RGB": b"RGB ", "CMYK": b"CMYK"}
_SIGNATURE_PLACE, _TAG_TABLE = slice(16, 20), 128
# The many profiles that are called sRGB differ from each other by up to this many levels.
_SAME_AS_SRGB = 2
_PROBE_LEVELS = (0, 8, 24, 64, 128, 192, 255)
_CACHED = 16


class Profile(ColourSpace):
    def __init__(self, content: bytes, mode: str) -> None:
        self._content, self._mode = content, mode
        self.name = hashlib.sha256(content).hexdigest()
        self._srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
        # Threads share the transform, so it must not remember its last pixel.
        self._transform = ImageCms.buildTransform(
            io.BytesIO(content), self._srgb, mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )

    def convert(self, picture: Image.Image) -> Image.Image:
        picture, converted = picture.convert(self._mode), Image.new("RGB", picture.size)
        # `ImageCmsTransform.apply` would also serialise the shared profile, for every picture.
        self._transform.transform.apply(picture.getim(), converted.getim())
        return converted

    def convert_values(self, values: Array) -> Array:
        """Pillow converts only 8 bits, which are too few for the shadows of a linear profile."""
        import imagecodecs

        is_grey = self._mode == "L"
        converted = imagecodecs.cms_transform(
            np.rint(65535 * (values[..., 0] if is_grey else values)).astype(np.uint16),
            self._content,
            self._srgb.tobytes(),
            colorspace="gray" if is_grey else "rgb",
            outcolorspace="rgb",
            flags=imagecodecs.CMS.FLAGS.NOOPTIMIZE,  # a table would blur the gamut's edge
        )
        return np.asarray(converted[..., : values.shape[-1]] / np.float32(65535))

    def is_srgb(self) -> bool:
        colours = product(_PROBE_LEVELS, repeat=Image.getmodebands(self._mode))
        probe = Image.fromarray(np.array([list(colours)], np.uint8).squeeze()[None])
        change = np.asarray(self.convert(probe), int) - np.asarray(probe.convert("RGB"))
        return bool(np.abs(change).max() <= _SAME_AS_SRGB)


@lru_cache(_CACHED)
def from_profile(content: bytes, mode: str) -> ColourSpace | None:
    """`mode` is L, RGB or CMYK. A profile that is damaged or for another mode is ignored."""
    if content[_SIGNATURE_PLACE] != _SIGNATURES[mode]:
        return None
    if mode == "RGB" and (declared := _code_points(content)) and declared.is_absolute:
        return declared  # the rest of such a profile is a stand-in for programs without HDR
    try:
        profile = Profile(content, mode)
    except ImageCms.PyCMSError:
        return None
    return None if mode != "CMYK" and profile.is_srgb() else profile


def _code_points(content: bytes) -> ColourSpace | None:
    """The `cicp` tag of ICC 4.4."""
    count = int.from_bytes(content[_TAG_TABLE : _TAG_TABLE + 4])
    table = content[_TAG_TABLE + 4 :][: 12 * count]
    for name, start, _ in struct.iter_unpack(">4sII", table[: len(table) // 12 * 12]):
        if name == b"cicp" and len(points := content[start + 8 : start + 12]) == 4:
            return from_code_points(points[0], points[1], is_full_range=bool(points[3]))
    return None
