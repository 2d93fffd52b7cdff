"""Chooses a file's decoder by its content."""

import io
import warnings
from typing import IO

import numpy as np
from PIL import Image, PngImagePlugin, UnidentifiedImageError

from openset.data.images.colour.metadata import CODE_POINTS, space_of
from openset.data.images.decoded import Decoded, decode_array, decode_image
from openset.data.images.formats import avif, jpeg, png
from openset.data.images.pixel_budget import MAX_PIXELS, Reservation, check_size
from openset.errors import UnreadableInputError

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000")
# These decode straight into the picture. The others pass it through buffers of their own.
_DIRECT_FORMATS, _BUFFERED_BYTES = ("PNG", "BMP", "GIF"), 16
_HEADER_SIZE = 132
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEIF_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")
_AVIF_BRAND = b"ftypavi"
# Other files that turn up among images: the offset of a signature, the signature, and the message.
_NOT_IMAGES = (
    (128, b"DICM", "a DICOM file; convert it to PNG or TIFF, as with dcmtk's `dcmj2pnm +on2`"),
    (0, b"version https://git-lfs", "a Git LFS pointer; run `git lfs pull` to fetch the picture"),
)

# Pillow's own limits would refuse a 200-megapixel phone photo, and an editor's large metadata.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)
# Such a picture is still read, and Pillow's warning does not name the file.
warnings.filterwarnings("ignore", "(Possibly )?corrupt EXIF", module="PIL")


def decode_file(
    file: IO[bytes], size: int, reservation: Reservation, *, colour_managed: bool
) -> Decoded:
    """Decode the main picture. A large JPEG is decoded at reduced scale, still above `size`."""
    header = file.read(_HEADER_SIZE)
    file.seek(0)
    if not header:
        raise UnreadableInputError("the file is empty")
    if header.startswith(_TIFF_MAGIC):
        from openset.data.images.formats.tiff import decode_tiff

        if decoded := decode_tiff(file, reservation, colour_managed=colour_managed):
            return decoded
    image, file = _open(file, header)
    check_size(*image.size)  # before a JPEG is reduced
    if image.format in ("JPEG", "MPO"):
        decoded = jpeg.decode(file, image, size, reservation)
        return decoded._replace(space=space_of(image)) if colour_managed else decoded
    is_direct = image.format in _DIRECT_FORMATS and not png.is_deep(header)
    reservation.hold(*image.size, 4 if is_direct else _BUFFERED_BYTES)
    if image.format == "AVIF":
        return avif.decode(file, image, colour_managed)
    if image.format == "PNG" and colour_managed and (points := png.code_points(file)):
        image.info[CODE_POINTS] = points
    space = space_of(image) if colour_managed else None
    if png.is_deep(header):
        return png.decode_deep(file, image)._replace(space=space)
    if space and space.is_absolute and image.info.get("bit_depth", 8) > 8:
        return _decode_deep_heic(file)._replace(space=space)
    return decode_image(image)._replace(space=space)


def _decode_deep_heic(file: IO[bytes]) -> Decoded:
    """libheif turns the picture upright."""
    from pillow_heif import open_heif

    file.seek(0)
    return decode_array(np.asarray(open_heif(file, convert_hdr_to_8bit=False)))


def _open(file: IO[bytes], header: bytes) -> tuple[Image.Image, IO[bytes]]:
    """The picture, and the file that it is read from, which may be a repaired copy."""
    try:
        file.seek(0)
        return Image.open(file, formats=_FORMATS), file
    except (UnidentifiedImageError, ValueError):  # libavif raises ValueError for damaged EXIF
        file.seek(0)
        if header.startswith(_HEIF_BRANDS, 4):
            # Its wheels are under the GPL, so a program that meets no HEIC file never loads it.
            from pillow_heif import HeifImageFile

            return HeifImageFile(file), file
        for place, signature, cause in _NOT_IMAGES:
            if header.startswith(signature, place):
                raise UnreadableInputError(cause) from None
        if header.startswith(png.MAGIC):
            file = io.BytesIO(png.without_damaged_metadata(file.read()))
        elif header.startswith(_AVIF_BRAND, 4):
            file = io.BytesIO(avif.without_exif(file.read()))
        else:
            raise
    return Image.open(file, formats=_FORMATS), file
