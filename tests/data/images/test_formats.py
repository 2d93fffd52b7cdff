"""Files that Pillow alone would misread or refuse."""

import io
import struct
import subprocess
import sys

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from openset.data.images.checking import check_images
from openset.data.images.preprocessing import Preprocessing
from openset.data.images.reading import read_pixels
from openset.data.sample import Sample
from openset.errors import UnreadableInputError

SQUARE = Preprocessing(32)
Y, X = np.mgrid[0:48, 0:64]
RGB = np.stack([X * 4, Y * 5, 255 - X * 2 - Y * 2], axis=2).astype(np.uint8)
GREY, HALF = RGB[..., 2], np.full((48, 64), 128, np.uint8)
RGBA, INKS = np.dstack([RGB, HALF]), np.dstack([255 - RGB, 0 * GREY])
DIMMED, PAIR = np.dstack([RGB * (128 / 255), HALF]), RGBA[..., 2:]


def deep(values, bits=16):
    return np.rint(values / 255 * (2**bits - 1)).astype(np.uint16)


def planes(values):
    return values.transpose(2, 0, 1)


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def difference(content, meant, preprocessing=SQUARE):
    return np.abs(
        read_pixels(content, preprocessing) - read_pixels(meant, SQUARE).astype(int)
    ).max()


AS_GREY, AS_RGB = {"photometric": "minisblack"}, {"photometric": "rgb"}
PLANAR = {"planarconfig": "separate"}
TIFFS = {
    **{f"{n} bits": (deep(RGB, n), {"bitspersample": n, **AS_RGB}, RGB) for n in (10, 12, 14)},
    "4 bits": (GREY >> 4, {"bitspersample": 4}, (GREY >> 4) * 17),
    "12 bits inverted": (deep(~GREY, 12), {"bitspersample": 12, "photometric": 0}, GREY),
    "planar": (planes(RGBA), {**AS_RGB, **PLANAR, "extrasamples": [2]}, RGBA),
    "deep inks": (deep(INKS), {"photometric": "separated"}, RGB),
    "planar inks": (planes(deep(INKS)), {"photometric": "separated", **PLANAR}, RGB),
    "inks and alpha": (np.dstack([INKS, HALF]), {"photometric": 5, "extrasamples": [2]}, RGBA),
    "premultiplied": (deep(DIMMED), {**AS_RGB, "extrasamples": [1]}, RGBA),
    "premultiplied floats": (np.float32(DIMMED / 255), {**AS_RGB, "extrasamples": [1]}, RGBA),
    "grey and alpha": (planes(PAIR), {**AS_GREY, **PLANAR, "extrasamples": [2]}, PAIR),
    "big-endian BigTIFF": (RGB, {"bigtiff": True, "byteorder": ">"}, RGB),
    "webp": (RGB, {"compression": "webp"}, RGB),
    "tiled zstd": (RGB, {"compression": "zstd", "tile": (16, 16)}, RGB),
    "imagej": (planes(RGB), {"imagej": True, "metadata": {"axes": "CYX"}}, RGB),
    "ome stack": (
        np.stack([planes(RGB), planes(~RGB)], axis=1),
        {"ome": True, "metadata": {"axes": "CZYX"}, **AS_GREY},
        RGB,
    ),
    "near infrared": (RGBA, {**AS_GREY, "extrasamples": [0, 0, 0]}, RGB),
}  # fmt: skip


@pytest.mark.parametrize("kind", TIFFS)
def test_tiff(kind):
    values, options, meant = TIFFS[kind]
    assert difference(tiff(values, **options), meant) <= 1


@pytest.mark.parametrize("stored", [(0, 4095), (0, 65535)])
def test_packed_bits_under_a_stored_range(stored):
    content = tiff(deep(GREY, 12), bitspersample=12)
    assert difference(content, GREY, Preprocessing(32, integer_range=stored)) == 0


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (np.dstack([RGB, RGB]), {**AS_GREY, "planarconfig": "contig"}, "6 bands"),
        (
            planes(np.dstack([RGB, RGB])),
            {"imagej": True, "metadata": {"axes": "CYX"}},
            "6 channels",
        ),
        (deep(GREY), {"photometric": "cfa"}, "raw file"),
        (np.full((8, 8), np.nan, np.float32), {}, "none of its pixels"),
    ],
)
def test_a_tiff_that_is_no_picture_says_why(values, options, message):
    with pytest.raises(UnreadableInputError, match=message):
        read_pixels(tiff(values, **options), SQUARE)


@pytest.mark.parametrize("subifds", [0, 1])
def test_a_preview_is_passed_by(subifds):
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(RGB[::8, ::8], subfiletype=1, subifds=subifds)
        writer.write(RGB)
    assert difference(file.getvalue(), RGB) == 0


@pytest.mark.parametrize(
    ("kind", "white", "gap"),
    [
        ("f4", 1, "-9999"),
        ("f4", 1, "-3.4028234663852886e+38"),
        ("f4", 1, "nan"),
        ("u2", 4095, "65535"),
    ],
)
def test_pixels_without_data_do_not_set_the_range(kind, white, gap):
    values, meant = (GREY / 255 * white).astype(kind), GREY.copy()
    values[:20], meant[:20] = float(gap), 0
    values[-1, -1], meant[-1, -1] = white, 255
    content = tiff(values, extratags=[(42113, 2, 0, gap)] * (gap != "nan"))
    _, steps = check_images([Sample(0, content)], SQUARE, fix_ranges=True)
    assert (steps.float_range or steps.integer_range) == (0, white)
    assert difference(content, meant, steps) <= 1


def test_a_heic_thumbnail_is_not_the_picture(tmp_path):
    large = Image.fromarray(RGB).resize((512, 384))
    for name, sizes in (("with", [128]), ("without", [])):
        pillow_heif.from_pillow(large).save(tmp_path / f"{name}.heic", thumbnails=sizes)
    assert difference(tmp_path / "with.heic", tmp_path / "without.heic") == 0


def test_the_heic_decoder_is_loaded_only_for_a_heic(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.avif")
    pillow_heif.from_pillow(Image.fromarray(RGB)).save(tmp_path / "b.heic")
    program = """if True:
        import sys, pathlib, openset.cli, openset.exporting.runner
        from openset.data.images import preprocessing, reading
        for name in ("a.avif", "b.heic"):
            reading.read_pixels(pathlib.Path(name), preprocessing.Preprocessing(8))
            print("pillow_heif" in sys.modules)"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed.split() == ["False", "True"]


def test_an_avif_is_cropped_as_it_says():
    # No encoder at hand writes a crop, so one takes the place of a profile of the same length.
    placeholder = b"colrprof" + bytes(28)
    Image.fromarray(RGB).save(file := io.BytesIO(), "AVIF", quality=100, icc_profile=bytes(28))
    crop = b"clap" + struct.pack(">4IiIiI", 32, 1, 24, 1, -8, 1, 4, 1)
    content = bytearray(file.getvalue().replace(placeholder, crop))
    # It is the fourth of five properties. A crop must be the last one, and marked as essential.
    end = content.index(b"\x04\x05", content.index(b"ipma"))
    content[end : end + 2] = b"\x05\x84"
    assert difference(bytes(content), RGB[16:40, 8:40]) <= 6


def test_a_png_with_megabytes_of_metadata():
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Comment", "an edit " * 500_000, zip=True)
    Image.fromarray(RGB).save(file := io.BytesIO(), "PNG", pnginfo=notes)
    assert difference(file.getvalue(), RGB) == 0
