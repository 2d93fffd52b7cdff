import struct
import tracemalloc
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image

from openset.data.images.preprocessing import Preprocessing
from openset.data.images.reading import read_pixels
from openset.errors import UnreadableInputError

pillow_heif.register_heif_opener()  # to write the files

SQUARE = Preprocessing(32)
Y, X = np.mgrid[0:48, 0:64]
RGB = np.stack([X * 4, Y * 5, 255 - X * 2 - Y * 2], axis=2).astype(np.uint8)
GREY = RGB[..., 2]
PICTURE = Image.fromarray(RGB)


def assert_reads_as(source, expected, tolerance=0.0, preprocessing=SQUARE):
    actual = read_pixels(source, preprocessing)
    wanted = expected.convert("RGB").resize((32, 32), Image.Resampling.BICUBIC)
    assert (actual.shape, actual.dtype) == ((32, 32, 3), np.uint8)
    assert np.abs(actual.astype(int) - np.asarray(wanted)).mean() <= tolerance


def stored_with(orientation, upright):
    """The pixels as a camera stores them under each EXIF orientation."""
    turned = upright.swapaxes(0, 1) if orientation > 4 else upright
    axes = {1: (), 2: (1,), 3: (0, 1), 4: (0,), 5: (), 6: (0,), 7: (0, 1), 8: (1,)}[orientation]
    return np.ascontiguousarray(np.flip(turned, axes))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "heic", "avif"])
def test_exif_orientations(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / f"photo.{suffix}"
    Image.fromarray(stored_with(orientation, RGB)).save(path, exif=exif.tobytes())
    assert_reads_as(path, PICTURE, 4)
    with Image.open(path) as opened:
        assert_reads_as(opened, PICTURE, 4)


@pytest.mark.parametrize("orientation", [3, 6])
def test_orientation_of_a_deep_tiff(tmp_path, orientation):
    deep = stored_with(orientation, RGB).astype(np.uint16) * 257
    tifffile.imwrite(tmp_path / "a.tif", deep, extratags=[(0x0112, "H", 1, orientation)])
    assert_reads_as(tmp_path / "a.tif", PICTURE)


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("L", "a.jpg"),
        ("CMYK", "a.jpg"),
        ("CMYK", "a.tif"),
        ("P", "a.png"),
        ("P", "a.gif"),
        ("1", "a.png"),
        ("1", "a.tif"),
        ("LA", "a.png"),
    ],
)
def test_colour_modes(tmp_path, mode, name):
    converted = PICTURE.convert(mode)
    converted.save(tmp_path / name)
    assert_reads_as(tmp_path / name, converted, 2)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("a.bmp", None), ("a.jfif", None), ("A.JPG", None), ("a.jpg", "PNG"), ("a", "WEBP")],
)
def test_the_content_decides_the_format(tmp_path, name, kind):
    PICTURE.save(tmp_path / name, kind)
    assert_reads_as(tmp_path / name, PICTURE, 3)


WRITERS = {
    "png": lambda path, values: path.write_bytes(imagecodecs.png_encode(values)),
    "tiff": tifffile.imwrite,
    "lzw": lambda path, values: tifffile.imwrite(path, values, compression="lzw", byteorder=">"),
    "planar": lambda path, values: (
        tifffile.imwrite(
            path, np.moveaxis(values, 2, 0), photometric="rgb", planarconfig="separate"
        )
        if values.ndim == 3
        else tifffile.imwrite(path, values)
    ),
}


@pytest.mark.parametrize("values", [RGB, GREY], ids=["colour", "grey"])
@pytest.mark.parametrize("writer", WRITERS)
def test_sixteen_and_twelve_bits(tmp_path, values, writer):
    WRITERS[writer](tmp_path / "full", values.astype(np.uint16) * 257)
    WRITERS[writer](tmp_path / "twelve", np.rint(values / 255 * 4095).astype(np.uint16))
    assert_reads_as(tmp_path / "full", Image.fromarray(values))
    assert_reads_as(
        tmp_path / "twelve", Image.fromarray(values), 0, Preprocessing(32, integer_range=(0, 4095))
    )


@pytest.mark.parametrize("values", [RGB, GREY], ids=["colour", "grey"])
def test_a_dim_float_picture_is_not_stretched(tmp_path, values):
    tifffile.imwrite(
        tmp_path / "a.tif",
        (values // 4 / 255).astype(np.float32),
        photometric="rgb" if values.ndim == 3 else None,
    )
    assert_reads_as(tmp_path / "a.tif", Image.fromarray(values // 4))


def test_a_fourth_band_that_is_not_alpha_is_dropped(tmp_path):
    bands = np.dstack([RGB, GREY // 9]).astype(np.uint16) * 257
    tifffile.imwrite(tmp_path / "a.tif", bands, photometric="rgb", extrasamples=["unspecified"])
    assert_reads_as(tmp_path / "a.tif", PICTURE)


def test_values_far_outside_the_range_are_an_error_and_not_white():
    with pytest.raises(UnreadableInputError, match="from 0 to 4095"):
        read_pixels(RGB.astype(np.uint16) * 257, Preprocessing(32, integer_range=(0, 4095)))


@pytest.mark.parametrize("kind", ["rgba", "deep", "palette", "grey"])
def test_transparency_is_blended_on_white(tmp_path, kind):
    hidden = X < 32
    rgba = np.dstack([RGB, np.where(hidden, 0, 255).astype(np.uint8)])
    expected, path = np.where(hidden[..., None], 255, RGB), tmp_path / "a.png"
    if kind == "deep":
        WRITERS["png"](path, rgba.astype(np.uint16) * 257)
    elif kind == "palette":
        Image.fromarray(rgba).quantize().save(path)
    elif kind == "grey":
        Image.fromarray(rgba[..., 2:].copy()).save(path)
        expected = expected[..., 2]
    else:
        Image.fromarray(rgba).save(path)
    assert_reads_as(path, Image.fromarray(expected), 3 * (kind == "palette"))


@pytest.mark.parametrize("turn", [0, 1])
def test_a_subject_at_the_edge_of_a_long_picture_is_kept(turn):
    long = np.zeros((100, 1000), np.uint8)
    long[:, -60:] = 255
    assert read_pixels(np.rot90(long, turn), SQUARE).max() > 200


def test_a_large_jpeg_decoded_at_reduced_scale_looks_the_same(tmp_path):
    PICTURE.resize((3000, 2000)).save(tmp_path / "a.jpg")
    assert_reads_as(tmp_path / "a.jpg", PICTURE, 2)


@pytest.mark.parametrize(
    "suffix", ["jpg", "png", "webp", "tif", "bmp", "gif", "heic", "avif", "deep"]
)
@pytest.mark.parametrize("kept", [0, 0.02, 0.7])
def test_empty_and_truncated_files(tmp_path, suffix, kept):
    path = tmp_path / f"a.{suffix}"
    noise = np.random.default_rng(0).integers(0, 255, (64, 64, 3), dtype=np.uint8)
    if suffix == "deep":
        WRITERS["png"](path, noise.astype(np.uint16))
    else:
        Image.fromarray(noise).save(path)
    content = path.read_bytes()
    path.write_bytes(content[: int(kept * len(content))])
    with pytest.raises(UnreadableInputError):
        read_pixels(path, SQUARE)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_000, 100_000])
@pytest.mark.parametrize("depth", [8, 16])
def test_past_the_pixel_limit(tmp_path, side, depth):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, depth, 2, 0, 0, 0))
    (tmp_path / "a.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(9999)))
    )
    tracemalloc.start()
    with pytest.raises(UnreadableInputError, match="limit of 250,000,000 pixels"):
        read_pixels(tmp_path / "a.png", SQUARE)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


def test_a_200_megapixel_photo_is_read(tmp_path):
    Image.new("L", (16_320, 12_240), 90).save(tmp_path / "a.jpg")
    assert_reads_as(tmp_path / "a.jpg", Image.new("L", (8, 8), 90))
