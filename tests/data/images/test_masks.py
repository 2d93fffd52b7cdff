import io

import numpy as np
import pytest
from PIL import Image, ImageFilter
from published_data import write, zipped
from support import picture

from openset.data.images.sources import read_samples

CLASSES, NUMBERS = ("red", "green"), range(3)


def encoded(image, name):
    image.save(file := io.BytesIO(), "JPEG" if name.endswith(".jpg") else "PNG")
    return file.getvalue()


def named(pattern, classes=CLASSES):
    return {pattern.format(c=c, n=n): c for c in classes for n in NUMBERS}


def photos(names):
    rng = np.random.default_rng(0)
    return {name: encoded(picture("red", rng), name) for name in names}


def masks(names, level=255, blur=0):
    disc = np.hypot(*np.mgrid[-32:32, -32:32]) < 20
    mask = Image.fromarray(disc * np.uint8(level)).filter(ImageFilter.GaussianBlur(blur))
    return {name: encoded(mask, name) for name in names}


def found(data):
    samples = read_samples(data, "train", None)
    return {str(s.source).removeprefix(f"{data}/"): s.label for s in samples}


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("{c}/{n}.png", "{c}/{n}_mask.png"),
        ("{c}/a ({n}).png", "{c}/a ({n})_mask_1.png"),
        ("{c}/{n}.jpg", "{c}/{n}-GT.jpg"),
        ("{c}/ISIC_{n}.jpg", "{c}/ISIC_{n}_Segmentation.png"),
        ("{c}/frame{n}.png", "{c}/mask_9{n}.png"),
        ("{c}/{n}.jpg", "{c}/{n}.png"),
        ("{c}/{n}.png", "{c}/{n}_m.png"),
        ("{c}/x{n}.jpg", "{c}/x{n}b.jpg"),
        ("{c}/{n}.jpg", "{c}/{n}_maske.png"),
        ("{c}/{n}_training.png", "{c}/{n}_manual1.gif"),
        ("{c}/{n}.jpg", "{c}/{n}.jpg.png"),
        ("{c}/{n}.png", "{c}/ann/{n}.png"),
        ("{c}/img/{n}.jpg", "{c}/targets/{n}-1.png"),
        ("{c}/{n}.jpg", "targets/{c}/{n}.png"),
        ("{c}/{n}.jpg", "SegmentationClass/{c}{n}.png"),
        ("{c}/{n}.jpg", "masks/{n}{c}.png"),
        ("{c}/images/{n}.png", "{c}/masks/{n}.png"),
        ("{c}/{n}.png", "{c}/maps/{n}-map.png"),
        ("{c}/{n}.png", "mask/{c}/{n}.png"),
        ("{c}/{c}{n}.png", "masks/{c}{n}.png"),
        ("images/{c}/{n}.jpg", "annotations/{c}/{n}.png"),
        ("train/{c}/{n}.png", "ground_truth/{c}/{n}_mask.png"),
    ],
)
def test_masks_are_named_and_left_out(tmp_path, caplog, photo, mask):
    files = photos(named(photo)) | masks(named(mask))
    for data in (write(tmp_path / "data", files), zipped(tmp_path / "data.zip", files)):
        caplog.clear()
        assert found(data) == named(photo)
        assert "of masks" in caplog.text or "Left out 6 masks" in caplog.text


@pytest.mark.parametrize("look", [{"level": 100}, {"blur": 2}])
def test_masks_of_class_numbers_or_with_soft_edges(tmp_path, look):
    files = photos(named("{c}/{n}.png")) | masks(named("{c}/{n}_label.png"), **look)
    assert found(write(tmp_path, files)) == named("{c}/{n}.png")


@pytest.mark.parametrize(
    "names",
    [
        named("{c}/{n}.png", ["mask", "no_mask"]),
        named("{c}/{c}_{n}.png", ["with_mask", "without_mask"]),
        named("{c}/{n}.png", ["mask", "helmet"]),
        named("{c}/{n}.png", ["mask"]),
        named("{c}/{n}.png", ["ann", "bo"]) | named("{c}/{n}_mask.png", ["ann", "bo"]),
        named("{c}/{n}.png") | named("{c}/{n}.jpg"),
    ],
)
def test_photos_of_masks_stay(tmp_path, names):
    assert found(write(tmp_path, photos(names))) == names


@pytest.mark.parametrize(
    "names",
    [
        named("{c}/{n}_mask.png"),
        named("{c}/{n}.png", ["mask", "map", "moon", "target"]),
        named("{c}/{n}.png") | named("{c}/{n}_b.png") | named("{c}/ann/{n}.png"),
    ],
)
def test_drawings_stay(tmp_path, names):
    assert found(write(tmp_path, masks(names))) == names


@pytest.mark.parametrize(
    ("photo", "flat"), [("{c}/1{n}.jpg", "{c}/1{n}0.png"), ("{c}/{c}.jpg", "{c}/{c}_{n}.png")]
)
def test_flat_pictures_with_numbers_of_their_own_stay(tmp_path, photo, flat):
    files = photos(named(photo)) | masks(named(flat))
    assert found(write(tmp_path, files)) == named(photo) | named(flat)


def test_sketches_of_the_photos_stay(tmp_path):
    ring = Image.fromarray(abs(np.hypot(*np.mgrid[-32:32, -32:32]) - 20) > 1)
    sketches = {name: encoded(ring, name) for name in named("{c}/{n}-1.png")}
    files = photos(named("{c}/{n}.jpg")) | sketches
    assert found(write(tmp_path, files)).keys() == files.keys()
