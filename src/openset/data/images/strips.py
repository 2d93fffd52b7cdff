"""A large picture is worked on in strips, so that no step needs a second copy of it."""

from collections.abc import Iterator

from PIL import Image

STRIP_PIXELS = 2**20
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = {5, 6, 7, 8}
_TOP_IS_STORED_LAST = {3, 4, 7, 8}


def is_turned(orientation: int) -> bool:
    return orientation in _UPRIGHT


def upright(picture: Image.Image, orientation: int) -> Image.Image:
    """`orientation` is as in EXIF."""
    return picture.transpose(_UPRIGHT[orientation]) if is_turned(orientation) else picture


def upright_size(picture: Image.Image, orientation: int) -> tuple[int, int]:
    return (picture.height, picture.width) if orientation in _SIDEWAYS else picture.size


def row_ranges(width: int, height: int, multiple: int = 1) -> Iterator[slice]:
    step = max(1, STRIP_PIXELS // width // multiple) * multiple
    return (slice(top, min(top + step, height)) for top in range(0, height, step))


def strips_of(
    picture: Image.Image, orientation: int = 1, multiple: int = 1
) -> Iterator[tuple[int, Image.Image]]:
    """Rows of the upright picture, each strip with the number of its first row."""
    width, height = upright_size(picture, orientation)
    for rows in row_ranges(width, height, multiple):
        start, stop = rows.start, rows.stop
        if orientation in _TOP_IS_STORED_LAST:
            start, stop = height - stop, height - start
        box = (start, 0, stop, width) if orientation in _SIDEWAYS else (0, start, width, stop)
        yield rows.start, upright(picture.crop(box), orientation)
