import io

import numpy as np
import pytest
from PIL import Image, ImageOps
from support import KNOWN, write_classes

import openset
from openset.data.images.reading import open_image

COPIES = {
    "jpeg": lambda image, path: image.save(path.with_suffix(".jpg"), quality=60),
    "webp": lambda image, path: image.save(path.with_suffix(".webp"), quality=80),
    "smaller": lambda image, path: image.resize((48, 48)).save(path.with_suffix(".jpg")),
    "larger": lambda image, path: image.resize((200, 150)).save(path),
    "same pixels": lambda image, path: image.save(path.with_suffix(".bmp")),
}


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    root = tmp_path_factory.mktemp("large")
    write_classes(root / "train", dict.fromkeys(KNOWN, 40))
    write_classes(root / "test", dict.fromkeys(KNOWN, 100), seed=1)
    for file in root.glob("*/*/*"):
        Image.open(file).resize((96, 96)).save(file)
    return root


@pytest.fixture(scope="module")
def trained(large, frozen):
    return openset.train(large, frozen)


@pytest.mark.parametrize("form", COPIES)
def test_copies_of_training_images_are_never_new(trained, large, tmp_path, form):
    for file in (large / "train").glob("*/*"):
        (tmp_path / file.parent.name).mkdir(exist_ok=True)
        COPIES[form](Image.open(file), tmp_path / file.parent.name / file.name)
    for command in (openset.evaluate, openset.calibrate, openset.learn):
        with pytest.raises(openset.OpenSetError, match="on all 120"):
            command(trained, tmp_path)


def test_look_alikes_are_new(trained, large):
    assert openset.evaluate(trained, large).metrics["n_known"] == 300


def test_pictures_from_a_fixed_camera_are_new(frozen, tmp_path):
    rng = np.random.default_rng(0)
    for name in ("red", "blue"):
        view = np.array(Image.open(write_classes(tmp_path, {name: 1}) / name / "0-0.png"))
        for part in ("train", "test"):
            (tmp_path / "data" / part / name).mkdir(parents=True)
            for index in range(30):
                pixels = (view + rng.normal(0, 2, view.shape)).clip(0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(tmp_path / "data" / part / name / f"{index}.png")
    model = openset.train(tmp_path / "data", frozen)
    assert openset.evaluate(model, tmp_path / "data").metrics["n_known"] == 60


def scenes(count, seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (count, 7, 7, 3), dtype=np.uint8)
    return [Image.fromarray(one).resize((120, 100), Image.Resampling.BICUBIC) for one in coarse]


EDITS = {
    **{way.name: lambda image, way=way: image.transpose(way) for way in Image.Transpose},
    "cropped in the centre": lambda image: image.crop((6, 5, 114, 95)),
    "cropped at a corner": lambda image: image.crop((0, 7, 111, 100)),
    "cropped and mirrored": lambda image: ImageOps.mirror(image.crop((4, 0, 114, 94))),
}


@pytest.fixture(scope="module")
def of_scenes(frozen):
    return openset.train((scenes(40, 0), ["a", "b"] * 20), frozen, image_size=32)


@pytest.mark.parametrize("edit", EDITS)
def test_edited_copies_are_left_out_and_new_pictures_are_not(of_scenes, edit):
    images = [EDITS[edit](image) for image in (*scenes(40, 0), *scenes(40, 1))]
    counted = {p.input for p in openset.evaluate(of_scenes, (images, ["a", "b"] * 40)).predictions}
    assert counted >= set(range(40, 80))
    assert len(counted) <= 40 + 4 * edit.startswith("cropped")


def test_a_mirror_image_is_new_only_in_another_class(of_scenes):
    mirrored = [ImageOps.mirror(image) for image in scenes(40, 0)]
    assert openset.evaluate(of_scenes, (mirrored, ["b", "a"] * 20)).metrics["n_known"] == 40
    for command in (openset.calibrate, openset.learn):
        with pytest.raises(openset.OpenSetError, match="on all 40"):
            command(of_scenes, (mirrored, ["a", "b"] * 20))


def test_new_photos_of_a_plain_surface_are_new_and_copies_are_not(frozen):
    rng = np.random.default_rng(0)
    shade = np.linspace(-15, 15, 96)[:, None, None]
    lights = rng.normal(140, 6, (120, 1, 1, 1))
    photos = list((lights + shade + rng.normal(0, 5, (120, 96, 96, 3))).astype(np.uint8))
    model = openset.train((photos[:20], ["steel"] * 20), frozen, image_size=48)
    copies = [Image.fromarray(photo).resize((144, 144)) for photo in photos[:20]]
    found = openset.evaluate(model, ([*copies, *photos[20:]], ["steel"] * 120))
    assert [p.input for p in found.predictions] == list(range(20, 120))


def test_a_training_image_with_a_painted_defect_is_new(trained, large, tmp_path):
    (tmp_path / "scratched").mkdir()
    for file in (large / "train" / "red").iterdir():
        pixels = np.array(Image.open(file))
        pixels[40:43, 40:46] = 255
        Image.fromarray(pixels).save(tmp_path / "scratched" / file.name)
    assert openset.evaluate(trained, tmp_path).metrics["n_unknown"] == 40


@pytest.mark.parametrize("form", [np.array, Image.Image.copy])
def test_what_was_discovered_and_learned_from_memory_is_not_new(trained, tmp_path, form):
    pile = write_classes(tmp_path / "pile", {"pink": 20}, seed=4)
    inputs = [form(Image.open(file)) for file in pile.glob("*/*")]
    openset.discover(trained, inputs, tmp_path / "found", everything=True, groups=1)
    (tmp_path / "found" / "group-01").rename(tmp_path / "found" / "pink")
    count = len(list((tmp_path / "found" / "pink").iterdir()))
    learned = openset.learn(trained, tmp_path / "found").model
    write_classes(pile, {"pink": 3}, seed=5)
    assert openset.evaluate(learned, pile).metrics["n_known"] == 23 - count < 8


def digest(image):
    with open_image(image) as opened:
        return opened.digest()


def test_an_images_hash_covers_all_that_changes_its_look():
    values = np.random.default_rng(0).integers(0, 4, (8, 8), dtype=np.uint8)
    images = [Image.fromarray(values) for _ in range(4)]
    images[1].putpalette([255, 0, 0] * 4)
    images[2].putpalette([0, 0, 255] * 4)
    images[3].info["transparency"] = 1
    for orientation in (3, 6):
        exif, file = Image.Exif(), io.BytesIO()
        exif[0x0112] = orientation
        images[0].save(file, "PNG", exif=exif)
        images.append(Image.open(file))
    images += [Image.frombytes(mode, (4, 4), values.tobytes()) for mode in ("RGBA", "CMYK")]
    assert len({digest(image) for image in images}) == len(images)
    assert digest(images[0]) == digest(values)
