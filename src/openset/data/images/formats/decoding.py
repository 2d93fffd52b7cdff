"""Chooses a file's decoder by its content."""

from typing import IO

from PIL import Image, PngImagePlugin, UnidentifiedImageError

from openset.data.images.formats.avif import crop_box
from openset.data.images.formats.decoded import (
    MAX_PIXELS,
    Decoded,
    check_size,
    decode_array,
    decode_image,
    orientation_of,
)
from openset.errors import UnreadableInputError

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000")
_PNG_MAGIC = b"\x89PNG"
_PNG_DEPTH_BYTE = 24
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEIF_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")

# Pillow's own limits would refuse a 200-megapixel phone photo, and an editor's long history.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)


def decode_file(file: IO[bytes], size: int) -> Decoded:
    """Decode the main picture. A large JPEG is decoded at reduced scale, still above `size`."""
    header = file.read(32)
    file.seek(0)
    if not header:
        raise UnreadableInputError("the file is empty")
    if header.startswith(_TIFF_MAGIC):
        from openset.data.images.formats.tiff import decode_tiff

        if decoded := decode_tiff(file):
            return decoded
    image = _open(file, header)
    check_size(*image.size)
    if header.startswith(_PNG_MAGIC) and header[_PNG_DEPTH_BYTE] == 16:
        import imagecodecs

        orientation = orientation_of(image)
        file.seek(0)
        return decode_array(imagecodecs.png_decode(file.read()), orientation)
    if image.format in ("JPEG", "MPO"):  # a HEIC would give its embedded thumbnail
        image.draft(None, (size * 3 // 2, size * 3 // 2))
    if image.format == "AVIF" and (box := crop_box(file, *image.size)):
        return Decoded(image.crop(box), orientation_of(image))
    return decode_image(image)


def _open(file: IO[bytes], header: bytes) -> Image.Image:
    try:
        file.seek(0)
        return Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        if not header[4:].startswith(_HEIF_BRANDS):
            raise
    # Its wheels are under the GPL, so a program that meets no HEIC file never loads it.
    from pillow_heif import HeifImageFile

    file.seek(0)
    return HeifImageFile(file)
