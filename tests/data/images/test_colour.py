"""A file in any colour space gives the picture that a viewer shows."""

import io
import json
import struct
from dataclasses import replace

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms, PngImagePlugin
from support import DIGITS_MODEL

import openset
from openset.data.images.checking import check_images
from openset.data.images.preprocessing import Preprocessing
from openset.data.images.reading import open_image, read_pixels
from openset.data.sample import Sample
from openset.exporting.metadata import input_metadata

pillow_heif.register_heif_opener()  # to write the files

MANAGED, AS_STORED = Preprocessing(32, colour_managed=True), Preprocessing(32)
Y, X = np.mgrid[0:192, 0:256]
RGB = np.stack([X, 20 + Y, 255 - X // 2 - Y // 2], axis=2).astype(np.uint8)
GREY = RGB[..., 0]
D65, D50 = (0.3127, 0.329), (0.3457, 0.3585)
P3 = 0.68, 0.32, 0.265, 0.69, 0.15, 0.06
PROPHOTO = 0.7347, 0.2653, 0.1596, 0.8404, 0.0366, 0.0001
ADOBE = 0.64, 0.33, 0.21, 0.71, 0.15, 0.06
# From linear sRGB, as ITU-R BT.2087 and SMPTE EG 432-1 give them.
TO_2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])
TO_P3 = np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]])


def profile(white, primaries, gamma):
    corners = np.c_[np.reshape(primaries, (3, 2)), np.ones(3)].ravel().tolist()
    return imagecodecs.cms_profile("rgb", whitepoint=(*white, 1), primaries=corners, gamma=gamma)


SRGB = imagecodecs.cms_profile("srgb")
PROFILES = {
    "P3": profile(D65, P3, 2.2),
    "ProPhoto": profile(D50, PROPHOTO, 1.8),
    "Adobe RGB": profile(D65, ADOBE, 563 / 256),
}


def stored_in(icc, dtype=np.uint8):
    values = RGB.astype(dtype) * (np.iinfo(dtype).max // 255)
    return imagecodecs.cms_transform(values, SRGB, icc, colorspace="rgb", outcolorspace="rgb")


def light_of(values):
    values = values / 255
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def in_levels(signal, bits=8):
    return np.rint(signal * (2**bits - 1)).astype(np.uint8 if bits == 8 else np.uint16)


def saved(values, kind, **options):
    picture = values if isinstance(values, Image.Image) else Image.fromarray(values)
    picture.save(file := io.BytesIO(), kind, quality=95, **options)
    return file.getvalue()


def png_with(values, kind, body):
    PngImagePlugin.putchunk(chunk := io.BytesIO(), kind, body)
    plain = bytes(imagecodecs.png_encode(values))
    return plain[:33] + chunk.getvalue() + plain[33:]


def error(source, meant=RGB, preprocessing=MANAGED):
    return np.abs(
        read_pixels(source, preprocessing) - read_pixels(meant, MANAGED).astype(int)
    ).mean()


def assert_converted(source, meant=RGB):
    assert error(source, meant) < 2
    assert error(source, meant, AS_STORED) > 4


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "HEIF", "AVIF"])
@pytest.mark.parametrize("name", PROFILES)
def test_profiles(name, kind):
    options = {"compression": "jpeg"} if kind == "TIFF" else {}
    options |= {"subsampling": "4:4:4"} if kind == "AVIF" else {}
    content = saved(stored_in(PROFILES[name]), kind, icc_profile=PROFILES[name], **options)
    assert_converted(content)
    assert_converted(Image.open(io.BytesIO(content)))


@pytest.mark.parametrize("gamma", [1.0, 1.8])
def test_deep_files_are_converted_before_they_are_rounded(gamma):
    icc = profile(D50, PROPHOTO, gamma)
    values = stored_in(icc, np.uint16)
    files = [png_with(values, b"iCCP", b"wide\0\0" + imagecodecs.zlib_encode(icc))]
    for samples in (values, (values / 65535).astype(np.float32)):
        tifffile.imwrite(file := io.BytesIO(), samples, photometric="rgb", iccprofile=icc)
        files.append(file.getvalue())
    assert max(map(error, files)) < 0.5


@pytest.mark.parametrize("bits", [8, 16])
def test_a_grey_profile(bits):
    icc = imagecodecs.cms_profile("gray", whitepoint=(*D50, 1), gamma=1.4)
    values = in_levels(light_of(GREY) ** (1 / 1.4), bits)
    assert_converted(png_with(values, b"iCCP", b"grey\0\0" + imagecodecs.zlib_encode(icc)), GREY)


def test_a_turned_picture_with_a_palette_or_transparency():
    icc, exif = PROFILES["ProPhoto"], Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    wide, alpha = stored_in(icc), X.astype(np.uint8)
    turned = np.rot90(np.dstack([wide, alpha]))
    assert error(saved(turned, "PNG", icc_profile=icc, exif=exif), np.dstack([RGB, alpha])) < 1
    assert error(saved(Image.fromarray(wide).quantize(), "PNG", icc_profile=icc)) < 4


def pq(light):
    power = (light @ TO_2020.T * 203 / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def hlg(light):
    shown = light @ TO_2020.T * 203 / 1000
    scene = shown * (shown @ [0.2627, 0.678, 0.0593])[..., None] ** (-0.2 / 1.2)
    bright = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)


def display_p3(light):
    light = light @ TO_P3.T
    return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def as_heic(signal, primaries, transfer):
    heic = pillow_heif.from_bytes("RGB;16", RGB.shape[1::-1], in_levels(signal, 16).tobytes())
    tags = {"color_primaries": primaries, "transfer_characteristics": transfer}
    heic.save(file := io.BytesIO(), quality=95, matrix_coefficients=9, full_range_flag=1, **tags)
    return file.getvalue()


WITH_CODE_POINTS = {
    "HEIC": as_heic,
    "AVIF": lambda signal, primaries, transfer: imagecodecs.avif_encode(
        in_levels(signal, 10),
        95,
        speed=10,
        bitspersample=10,
        primaries=primaries,
        transfer=transfer,
    ),
    "PNG": lambda signal, *points: png_with(in_levels(signal), b"cICP", bytes([*points, 0, 1])),
    "narrow PNG": lambda signal, *points: png_with(
        in_levels((16 + 219 * signal) / 255, 16), b"cICP", bytes([*points, 0, 0])
    ),
}


@pytest.mark.parametrize("kind", WITH_CODE_POINTS)
@pytest.mark.parametrize(
    ("encode", "points"), [(pq, (9, 16)), (hlg, (9, 18)), (display_p3, (12, 13))]
)
def test_code_points_and_hdr(kind, encode, points):
    assert_converted(bytes(WITH_CODE_POINTS[kind](encode(light_of(RGB)), *points)))


def test_hdr_that_a_profile_declares():
    icc = bytearray(PROFILES["P3"])
    icc[132:144] = struct.pack(">4sII", b"cicp", len(icc), 12)
    icc += b"cicp\0\0\0\0" + bytes([9, 16, 0, 1])
    assert_converted(saved(in_levels(pq(light_of(RGB))), "PNG", icc_profile=bytes(icc)))


def test_a_highlight_keeps_its_hue_and_hdr_sets_no_range():
    orange = np.full((8, 8, 3), (255, 128, 40), np.uint8)
    bright = png_with(in_levels(pq(4 * light_of(orange)), 16), b"cICP", bytes([9, 16, 0, 1]))
    samples = [Sample(0, bright, "a"), Sample(1, RGB.astype(np.uint16) * 16, "a")]
    chosen = check_images(samples, MANAGED, fix_ranges=True)[1]
    assert chosen.integer_range == (0, 4095)
    assert error(bright, orange, chosen) < 1


def test_a_pngs_gamma_and_chromaticities():
    assert_converted(png_with(in_levels(light_of(RGB), 16), b"gAMA", struct.pack(">I", 100_000)))
    corners = struct.pack(">8I", *(round(1e5 * value) for value in (*D65, *P3)))
    assert_converted(png_with(in_levels(display_p3(light_of(RGB))), b"cHRM", corners))


def test_a_camera_set_to_adobe_rgb():
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.IFD.Interop: {ExifTags.Interop.InteropIndex: "R03"}}
    assert_converted(saved(stored_in(PROFILES["Adobe RGB"]), "JPEG", exif=exif))


UNCHANGED = {
    "sRGB": saved(RGB, "JPEG", icc_profile=SRGB),
    "Pillow's sRGB": saved(
        RGB, "PNG", icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    ),
    "HEIC": saved(RGB, "HEIF"),
    "AVIF": saved(RGB, "AVIF"),
    "the usual gamma": png_with(RGB, b"gAMA", struct.pack(">I", 45_455)),
    "no gamma": png_with(RGB, b"gAMA", bytes(4)),
    "no chromaticities": png_with(RGB, b"cHRM", bytes(32)),
    "a damaged profile": saved(RGB, "JPEG", icc_profile=PROFILES["P3"][:200]),
    "a colour profile on grey": saved(GREY, "JPEG", icc_profile=PROFILES["P3"]),
    "a colour profile on inks": saved(
        Image.fromarray(RGB).convert("CMYK"), "JPEG", icc_profile=SRGB
    ),
}


@pytest.mark.parametrize("name", UNCHANGED)
def test_srgb_and_useless_tags_leave_the_exact_pixels(name):
    with Image.open(io.BytesIO(UNCHANGED[name])) as image:
        image.draft(None, (48, 48))
        assert error(UNCHANGED[name], np.asarray(image.convert("RGB"))) == 0


def test_a_profile_joins_the_hash_only_where_it_is_applied():
    def digests(colour_managed):
        found = set()
        for icc in (None, SRGB, *PROFILES.values()):
            image = Image.fromarray(RGB)
            image.info["icc_profile"] = icc
            with open_image(image, Preprocessing(0, colour_managed=colour_managed)) as opened:
                found.add(opened.digest())
        return found

    assert len(digests(None)) == 1
    assert len(digests(True)) == 1 + len(PROFILES)


def test_a_new_model_converts_and_a_stored_one_keeps_its_reading(model, tmp_path):
    def scores(model):
        """Of the tagged file, of the picture that it shows, and of its bare values."""
        values = stored_in(PROFILES["ProPhoto"])
        tagged = saved(values, "PNG", icc_profile=PROFILES["ProPhoto"])
        return [p.score for p in model.predict([tagged, RGB, values])]

    model.save(tmp_path / "new.ckpt")
    tagged, meant, bare = scores(openset.load(tmp_path / "new.ckpt"))
    assert abs(tagged - meant) < 0.1 * abs(bare - meant)
    assert json.loads(input_metadata(model.modality)["preprocessing"])["colour_managed"]

    tagged, meant, bare = scores(stored := openset.load(DIGITS_MODEL))
    assert tagged == pytest.approx(bare) != meant
    assert repr(stored.modality.preprocessing) != repr(  # which is part of the cache's key
        replace(stored.modality.preprocessing, colour_managed=True)
    )
