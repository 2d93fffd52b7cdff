"""Files with a flaw that a viewer overlooks, and files that only stand where a picture should."""

import io

import numpy as np
import pytest
from PIL import Image

import openset
from openset.data.images.preprocessing import Preprocessing
from openset.data.images.reading import read_pixels
from openset.errors import UnreadableInputError

SQUARE = Preprocessing(8, colour_managed=True)
NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (24, 32, 3), dtype=np.uint8))
JPEGS = {
    "baseline": {},
    "optimised": {"optimize": True, "subsampling": 0},
    "progressive": {"progressive": True},
    "restarts": {"restart_marker_blocks": 1},
}


def saved(kind, picture=NOISE, **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def is_readable(content):
    try:
        return read_pixels(content, SQUARE) is not None
    except UnreadableInputError:
        return False


@pytest.mark.parametrize("kind", JPEGS)
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_jpeg_without_its_end_marker(kind, mode):
    for picture in (NOISE, Image.new("RGB", (300, 200), "teal")):
        whole = saved("JPEG", picture.convert(mode), **JPEGS[kind])
        for cut in (whole[:-1], whole[:-2]):
            assert (read_pixels(cut, SQUARE) == read_pixels(whole, SQUARE)).all()


@pytest.mark.parametrize("kind", JPEGS)
def test_a_jpeg_that_lacks_any_of_its_picture_is_an_error(kind):
    whole = saved("JPEG", **JPEGS[kind])
    ends = range(whole.index(b"\xff\xda"), len(whole) - 3)
    assert [end for end in ends if is_readable(whole[:end])] == []


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("kind", ["PNG", "WEBP", "JPEG", "AVIF"])
@pytest.mark.parametrize("damage", [b"junkjunk", b"MM\0*\xff\xff\xff\xff", b"MM\0+\0\0\0\x08"])
def test_broken_exif(kind, damage):
    exif = Image.Exif()
    exif[0x010F] = "maker"
    sound, header = saved(kind, exif=exif), b"MM\0*\0\0\0\x08"
    assert header in sound
    broken = [sound.replace(header, damage)]  # in a PNG, that also breaks the chunk's checksum
    if kind == "PNG":
        broken += [saved(kind, exif=damage), saved(kind, exif=damage[:5])]
    for content in broken:
        assert (read_pixels(content, SQUARE) == read_pixels(sound, SQUARE)).all()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (bytes(128) + b"DICM" + bytes(99), "a DICOM file; convert it"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "run `git lfs pull`"),
    ],
)
def test_what_stands_for_a_picture_is_named_in_one_line(
    content, words, tmp_path, model, frozen, caplog
):
    for name in ("red/a.png", "red/b.png", "blue/c.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    assert words in model.predict(tmp_path / "red" / "a.png")[0].error
    for command in (openset.evaluate, openset.learn, lambda _, data: openset.train(data, frozen)):
        with pytest.raises(openset.OpenSetError, match=f"c.png and 2 more: .*{words}.*$"):
            command(model, tmp_path)
    assert "Skipped" not in caplog.text
