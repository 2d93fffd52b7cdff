"""Decodes a TIFF with tifffile. Pillow misreads deep, packed, planar and premultiplied samples."""

import math
from itertools import chain, islice
from typing import IO, Any

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile

from openset.data.images.colour.metadata import space_of_profile
from openset.data.images.decoded import Decoded, decode_array, row_ranges
from openset.data.images.pixel_budget import Reservation
from openset.data.sample import Array
from openset.errors import UnreadableInputError

_COLOURS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
# Fax and the oldest compressions. Pillow's libtiff reads them, and not every imagecodecs does.
_FOR_PILLOW = {2, 3, 4, COMPRESSION.OJPEG, COMPRESSION.THUNDERSCAN, COMPRESSION.NEXT}
_PAGES_SEARCHED = 16
_MAX_BANDS = 8


def decode_tiff(
    file: IO[bytes], reservation: Reservation, *, colour_managed: bool
) -> Decoded | None:
    """Returns None for the kinds of TIFF that Pillow reads better."""
    with TiffFile(file, _multifile=False) as tiff:
        page = _main_page(tiff)
        # Memory is needed for the samples, for a rearranged copy, and for the picture.
        sample_bytes = page.samplesperpixel * math.ceil(np.max(page.bitspersample) / 8)
        reservation.hold(page.imagewidth, page.imagelength, 2 * sample_bytes + 4)
        photometric = page.photometric
        if photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG:
            # The JPEG decoder converts to RGB, unless each plane is a JPEG of its own.
            photometric = PHOTOMETRIC.RGB if page.axes[-1] == "S" else None
        if photometric not in _COLOURS or page.compression in _FOR_PILLOW:
            return None
        if page.samplesperpixel > _MAX_BANDS or page.imagedepth > 1:
            raise UnreadableInputError(f"its bands or slices, {page.shape}, are not one picture")
        ends = (start + n for start, n in zip(page.dataoffsets, page.databytecounts, strict=False))
        if max(ends, default=0) > tiff.filehandle.size and page.compression != COMPRESSION.NONE:
            raise UnreadableInputError("the TIFF is truncated")

        orientation = int(page.tags.valueof("Orientation", 1))
        if (channels := _channels(tiff, page)) is not None:
            return _as_decoded(channels, page)._replace(orientation=orientation)
        values = page.asarray(maxworkers=1)
        has_bands = "S" in page.axes
        values = np.moveaxis(values, page.axes.index("S"), -1) if has_bands else values[..., None]
        profile = page.iccprofile if colour_managed else None
        decoded = _in_colour(values, page, photometric, profile)._replace(orientation=orientation)
        if not profile or isinstance(decoded.picture, Image.Image):
            return decoded
        mode = "L" if decoded.picture.shape[2] < 3 else "RGB"
        return decoded._replace(space=space_of_profile(profile, mode))


def _main_page(tiff: TiffFile) -> Any:
    """The first page that is not a preview."""
    pages: list[Any] = list(islice(tiff.pages, _PAGES_SEARCHED))
    if not pages:
        raise UnreadableInputError("the TIFF is truncated or holds no picture")
    every = chain(pages[:1], islice(pages[0].pages or (), _PAGES_SEARCHED), pages[1:])
    page = next((page for page in every if not page.keyframe.is_reduced), pages[0]).aspage()
    if page.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW):
        raise UnreadableInputError(
            "a camera's raw file is no picture yet; export it as TIFF or JPEG"
        )
    return page


def _channels(tiff: TiffFile, page: Any) -> Array | None:
    """A microscope's channels are pages of their own. They become red, green and blue."""
    if page.samplesperpixel > 1 or not (tiff.is_imagej or tiff.is_ome or tiff.is_shaped):
        return None
    series = tiff.series[0]
    sizes = dict(zip(series.axes[:-2], series.shape[:-2], strict=True))
    if (count := sizes.get("C", 1)) == 1:
        return None
    if count > 3:
        raise UnreadableInputError(f"it has {count} channels; save three or fewer, or as RGB")
    step = int(np.prod(series.shape[series.axes.index("C") + 1 : -2]))
    planes = series.asarray(key=range(0, count * step, step))
    return np.dstack([*planes, *[np.zeros_like(planes[0])] * (3 - count)])


def _in_colour(
    values: Array, page: Any, photometric: PHOTOMETRIC, profile: bytes | None
) -> Decoded:
    """Converts the bands to grey or RGB, followed by alpha if there is one."""
    bands, colours = values.shape[-1], _COLOURS[photometric]
    extra = [*page.extrasamples, EXTRASAMPLE.UNASSALPHA][: bands - colours]
    alpha_band = next((colours + i for i, kind in enumerate(extra) if kind), None)
    if photometric == PHOTOMETRIC.MINISBLACK and (alpha_band or bands) >= 3:
        colours = 3  # as mapping software saves RGB
    if bands < colours or (photometric == PHOTOMETRIC.MINISBLACK and bands > 4):
        raise UnreadableInputError(f"its {bands} bands are not grey, RGB or CMYK; save it as RGB")
    top = 1 if values.dtype.kind in "fb" else 2 ** int(np.max(page.bitspersample)) - 1
    colour = values[..., :colours]
    alpha = values[..., :0] if alpha_band is None else values[..., [alpha_band]]
    if alpha_band and extra[alpha_band - _COLOURS[photometric]] == EXTRASAMPLE.ASSOCALPHA:
        for rows in row_ranges(values.shape[1], len(values)):
            opacity = np.where(alpha[rows] > 0, alpha[rows], top).astype(np.float32)
            plain = colour[rows] * (top / opacity)
            colour[rows] = plain if top == 1 else np.rint(plain).clip(0, top)

    if photometric == PHOTOMETRIC.MINISWHITE:
        colour = ~colour if values.dtype.kind == "b" else top - colour
    elif photometric == PHOTOMETRIC.PALETTE:
        table = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        colour = table.astype(np.uint8)[colour[..., 0].astype(np.uint16)]
        return decode_array(np.dstack([colour, _as_bytes(alpha, top)]))
    elif photometric == PHOTOMETRIC.SEPARATED:
        inks = Image.frombytes("CMYK", colour.shape[1::-1], _as_bytes(colour, top).tobytes())
        inks.info["icc_profile"] = page.iccprofile
        if alpha_band is None:
            return Decoded(inks)
        space = space_of_profile(profile, "CMYK")
        rgb = space.convert(inks) if space else inks.convert("RGB")
        return decode_array(np.dstack([np.asarray(rgb), _as_bytes(alpha, top)]))
    return _as_decoded(np.dstack([colour, alpha]) if alpha_band else colour, page)


def _as_decoded(values: Array, page: Any) -> Decoded:
    """Records the white of packed samples, and which pixels hold no data."""
    bits, kind = page.bitspersample, values.dtype.kind
    is_packed = kind == "u" and isinstance(bits, int) and bits < 8 * values.itemsize
    if is_packed and bits < 8:
        values, is_packed = _as_bytes(values, 2**bits - 1), False
    missing: Any = None
    if values.itemsize > 1 and (kind == "f" or "GDAL_NODATA" in page.tags):
        gaps = ~np.isfinite(values)
        if "GDAL_NODATA" in page.tags:
            gaps |= values == np.float64(page.tags["GDAL_NODATA"].value).astype(values.dtype)
        # A single band may equal the no-data value by chance, above all if that is 0.
        missing = gaps[..., :3].all(axis=2) | ~np.isfinite(values).all(axis=2)
        if missing.all():
            raise UnreadableInputError("none of its pixels holds data")
        values[missing] = 0
        missing = missing if missing.any() else None
    return decode_array(values)._replace(white=2**bits - 1 if is_packed else None, missing=missing)


def _as_bytes(values: Array, top: int) -> Array:
    scaled = np.empty(values.shape, np.uint8)
    for rows in row_ranges(values.shape[1], len(values)):
        scaled[rows] = np.rint(values[rows] * np.float32(255 / top)).clip(0, 255)
    return scaled
