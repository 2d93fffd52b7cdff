"""Large pictures: how many are decoded at once, and how many copies each needs."""

import io
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from openset.data.images import decoded, pixel_budget, reading, rendering
from openset.data.images.preprocessing import Preprocessing
from openset.data.images.reading import read_pixels
from openset.errors import UnreadableInputError

SQUARE = Preprocessing(16)
NOISE = np.random.default_rng(0).integers(0, 256, (90, 70, 4), dtype=np.uint8)


@pytest.fixture
def narrow_strips(monkeypatch):
    for module in (decoded, rendering):
        monkeypatch.setattr(module, "STRIP_PIXELS", 1000)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "1", "CMYK"])
@pytest.mark.parametrize("width", [70, 30])
def test_strips_give_the_pixels_of_the_whole(narrow_strips, monkeypatch, orientation, mode, width):
    picture = Image.fromarray(NOISE[:, :width]).convert(mode)
    picture.getexif()[ExifTags.Base.Orientation] = orientation
    turned = ImageOps.exif_transpose(picture).convert("RGBA")
    blended = Image.alpha_composite(Image.new("RGBA", turned.size, "white"), turned)
    meant = blended.convert("RGB").resize((16, 16), Image.Resampling.BICUBIC)

    made, new = [], Image.Image._new
    monkeypatch.setattr(Image.Image, "_new", lambda *a: made.append(a[1].size) or new(*a))
    assert (read_pixels(picture, SQUARE) == meant).all()
    copies = [size for size in made if size[0] * size[1] > 90 * width / 2]
    assert len(copies) <= (width == 30)  # a tall picture is put together before it is resized


def test_deep_values_in_strips(narrow_strips):
    assert (read_pixels(NOISE.astype(np.uint16) * 257, SQUARE) == read_pixels(NOISE, SQUARE)).all()


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP", "JPEG"])
def test_threads_share_one_budget_of_pixels(monkeypatch, kind):
    monkeypatch.setattr(pixel_budget, "_SMALL", 0)
    monkeypatch.setattr(pixel_budget, "MAX_PIXELS", 2 * 90 * 70)
    Image.fromarray(NOISE[..., :3]).save(file := io.BytesIO(), kind, progressive=True)
    held, counts = [], []

    def failing_slowly(picture, preprocessing):
        held.append(None)
        counts.append(len(held))
        time.sleep(0.01)
        held.pop()
        raise ValueError  # which must give the pixels back too

    monkeypatch.setattr(reading, "to_square", failing_slowly)
    with ThreadPoolExecutor(8) as pool:
        reads = [pool.submit(read_pixels, file.getvalue(), SQUARE) for _ in range(8)]
    assert all(isinstance(read.exception(), UnreadableInputError) for read in reads)
    assert len(counts) == 8
    assert max(counts) <= 2
