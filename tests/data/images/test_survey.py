import pickle
import shutil
import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from scipy.fft import dctn
from support import picture, write_classes

import openset
from openset.data.images import checking
from openset.data.images.checked import thumbnails_of
from openset.data.images.checking import check_images
from openset.data.images.near_duplicates import OPPONENT_COLOURS, fingerprint
from openset.data.images.preprocessing import Preprocessing
from openset.data.images.sources import read_samples
from openset.data.sample import Sample, fingerprints_of


def test_damage_copies_and_conflicts_are_named(tmp_path, caplog):
    write_classes(tmp_path, {"red": 3, "blue": 3})
    (tmp_path / "red" / "empty.jpg").touch()
    (tmp_path / "red" / "notes.txt").write_text("notes")
    Image.open(tmp_path / "red" / "0-0.png").save(tmp_path / "red" / "again.bmp")
    shutil.copy(tmp_path / "red" / "0-1.png", tmp_path / "blue" / "misfiled.png")
    pictures, _ = check_images(read_samples(tmp_path, "train", tmp_path), Preprocessing(16))
    assert [(p.sample.label, len(p.digests)) for p in pictures] == [("blue", 1)] * 3 + [
        ("red", 2),
        ("red", 1),
    ]
    for expected in (
        "2 unreadable inputs",
        "empty.jpg: the file is empty",
        "notes.txt: not an image",
        "misfiled.png (blue) = ",
    ):
        assert expected in caplog.text


def test_the_thumbnails_of_many_images_lie_on_disk(monkeypatch):
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (11, 8, 8, 3), dtype=np.uint8)
    sources = [*pixels[:5], b"", pixels[0].astype(np.uint16) * 9, *pixels[4:]]
    samples = [Sample(row, source, "a") for row, source in enumerate(sources)]
    few, _ = check_images(samples, Preprocessing(8), fix_ranges=True)
    monkeypatch.setattr(checking, "_MAX_IN_MEMORY", 4)
    many, _ = check_images(samples, Preprocessing(8), fix_ranges=True)
    assert [one.sample.name for one in many] == [0, 1, 2, 3, 4, 6, *range(8, 14)]
    assert not any(isinstance(one.held_in, bytes) for one in many)
    in_a_loader = pickle.loads(pickle.dumps(many))
    for column in thumbnails_of, fingerprints_of:
        assert np.array_equal(column([*in_a_loader[::-1], few[0]]), column([*few[::-1], few[0]]))


def test_a_fingerprint_is_the_dct_that_models_store():
    thumbnail = np.random.default_rng(0).integers(0, 256, (24, 24, 3), dtype=np.uint8)
    dct = dctn((thumbnail - 128.0) @ OPPONENT_COLOURS, axes=(0, 1), norm="ortho") / (24 * 3**0.5)
    expected = np.concatenate([dct[:6, :6, 0], dct[:2, :2, 1:] / 2], axis=None)
    assert np.allclose(fingerprint(thumbnail), expected, atol=1e-4)
    assert not fingerprint(np.full_like(thumbnail, (200, 31, 77)))[1:36].any()


def test_a_worker_imports_little():
    code = "import sys, openset.engine.decoder, openset.data.images.modality; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"scipy", "sklearn", "pydantic", "torch"}.isdisjoint(modules)


@pytest.mark.parametrize(
    ("low", "high", "dtype", "expected"),
    [
        (3, 4000, np.uint16, (0, 4095)),
        (0, 40_000, np.uint16, (0, 65_535)),
        (30_000, 30_500, np.uint16, (30_000, 30_500)),
        (-1000, 3000, np.int16, (-1000, 3000)),
        (0.125, 0.75, np.float32, (0, 1)),
        (0, 250, np.float32, (0, 255)),
    ],
)
def test_one_range_is_chosen_for_all_deep_pictures(low, high, dtype, expected):
    samples = [
        Sample(row, np.full((8, 8), value, dtype), "a") for row, value in enumerate((low, high))
    ]
    (dark, bright), chosen = check_images(samples, Preprocessing(8), fix_ranges=True)
    assert (chosen.float_range if dtype is np.float32 else chosen.integer_range) == expected
    assert bright.thumbnail.min() - dark.thumbnail.max() > 128


def test_the_model_stores_the_range_and_reads_by_it(tmp_path, frozen):
    def twelve_bits(image):
        return imagecodecs.png_encode(np.rint(np.array(image) / 255 * 4095).astype(np.uint16))

    for file in write_classes(tmp_path / "data", {"red": 15, "blue": 15}).glob("*/*"):
        file.write_bytes(twelve_bits(Image.open(file)))
    openset.train(tmp_path / "data", frozen, output=tmp_path / "model.ckpt")
    dim = picture("red", np.random.default_rng(5)).point(lambda value: value // 3)
    (tmp_path / "dim.png").write_bytes(twelve_bits(dim))
    deep, plain = openset.load(tmp_path / "model.ckpt").predict([tmp_path / "dim.png", dim])
    assert deep.score == pytest.approx(plain.score, abs=1e-3)
