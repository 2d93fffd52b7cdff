"""Opens image files. Pillow does most; it would drop the low bits of deep colour."""

from typing import IO, Any, NamedTuple

import numpy as np
import pillow_heif
from PIL import ExifTags, Image

from openset.data.sample import Array
from openset.errors import UnreadableInputError

MAX_PIXELS = 250_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000")
_PNG_MAGIC = b"\x89PNG"
_PNG_DEPTH_BYTE = 24
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

pillow_heif.register_heif_opener()
# Pillow's own limit would refuse a 200-megapixel phone photo.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class Decoded(NamedTuple):
    """A Pillow image, or height x width x channels of any depth, and its EXIF orientation."""

    picture: Image.Image | Array
    orientation: int = 1


def decode_file(file: IO[bytes], size: int) -> Decoded:
    """Decode the first frame. A large JPEG is decoded at reduced scale, still above `size`."""
    header = file.read(32)
    file.seek(0)
    if not header:
        raise UnreadableInputError("the file is empty")
    if header.startswith(_TIFF_MAGIC) and (deep := _deep_tiff(file)):
        return deep
    file.seek(0)
    image = Image.open(file, formats=_FORMATS)
    _check_size(*image.size)
    if header.startswith(_PNG_MAGIC) and header[_PNG_DEPTH_BYTE] == 16:
        import imagecodecs

        orientation = orientation_of(image)
        file.seek(0)
        return decode_array(imagecodecs.png_decode(file.read()), orientation)
    image.draft(None, (size * 3 // 2, size * 3 // 2))
    return decode_image(image)


def decode_image(image: Image.Image) -> Decoded:
    _check_size(*image.size)
    image.load()
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image)
        # Pillow widens some 16-bit files to 32 bits.
        if image.mode == "I" and image.format == "PPM":
            values = values.astype(np.uint16)
        return decode_array(values, orientation_of(image))
    return Decoded(image, orientation_of(image))


def decode_array(values: Array, orientation: int = 1) -> Decoded:
    """Accept height x width, with one to four channels last or first."""
    if values.ndim == 2:
        values = values[..., None]
    elif values.ndim == 3 and values.shape[0] <= 4 < values.shape[2]:
        values = values.transpose(1, 2, 0)
    if values.ndim != 3 or values.shape[2] > 4 or not values.size:
        raise UnreadableInputError(f"the shape {values.shape} is not that of one picture")
    if values.dtype.kind not in "buif":
        raise UnreadableInputError(f"{values.dtype} values are not pixels")
    _check_size(values.shape[1], values.shape[0])
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise UnreadableInputError("it holds NaN or infinite pixels")
    return Decoded(values, orientation)


def _deep_tiff(file: IO[bytes]) -> Decoded | None:
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        if not tiff.pages:
            raise UnreadableInputError("the TIFF is truncated or holds no picture")
        page: Any = tiff.pages.first
        _check_size(page.imagewidth, page.imagelength)
        if page.bitspersample <= 8:
            return None
        inverted = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE
        plain = page.photometric in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
        if not (plain or inverted):
            return None
        if page.samplesperpixel > 4 or page.imagedepth > 1:
            raise UnreadableInputError(f"the shape {page.shape} is not that of one picture")
        values = page.asarray()
        values = np.moveaxis(values, page.axes.index("S"), -1) if "S" in page.axes else values
        if page.extrasamples and page.extrasamples[-1] == tifffile.EXTRASAMPLE.UNSPECIFIED:
            values = values[..., : 3 if values.shape[-1] >= 3 else 1]  # a further band, not alpha
        if inverted:
            values = (1 if values.dtype.kind == "f" else 2**page.bitspersample - 1) - values
        return decode_array(values, int(page.tags.valueof("Orientation", 1)))


def orientation_of(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return orientation if isinstance(orientation, int) else 1


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnreadableInputError(f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels")
