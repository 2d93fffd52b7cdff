import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import torch
from PIL import Image
from support import picture, write_classes

import openset
from openset.backbones.encoders import ImageEncoder
from openset.config.merging import make_config
from openset.data.images.checking import cache_of_checks, check_images
from openset.data.images.preprocessing import Preprocessing
from openset.data.images.sources import read_samples
from openset.data.sample import Sample
from openset.engine.torch_runtime import TorchRuntime, embed_checked

FROZEN = make_config({"mode": "frozen"})


class Counting(torch.nn.Conv2d):
    def __init__(self, seed=0, stop_after=None):
        torch.manual_seed(seed)
        super().__init__(3, 4, 3)
        self.images, self.stop_after = 0, stop_after

    def forward(self, images):
        if self.images == self.stop_after:
            raise KeyboardInterrupt
        self.images += len(images) * bool(images.std((2, 3)).any())  # not the blank probe
        return super().forward(images)


@pytest.fixture
def samples(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENSET_CACHE", str(tmp_path / "cache"))
    return read_samples(write_classes(tmp_path / "data", {"red": 12}), "train", tmp_path)


def embedded(samples, network=None, size=256, config=FROZEN):
    """The embeddings, and how many the network had to compute."""
    network = network or Counting()
    runtime = TorchRuntime(ImageEncoder(network, Preprocessing(size)), config)
    return embed_checked(runtime, samples, runtime.open_cache()), network.images


def test_a_second_run_computes_nothing(samples):
    (first, computed), (second, recomputed) = embedded(samples), embedded(samples)
    assert (computed, recomputed) == (12, 0)
    assert torch.equal(first, second)


def test_other_weights_or_preprocessing_or_no_cache_compute_all(samples):
    embedded(samples)
    assert embedded(samples, Counting(seed=1))[1] == 12
    assert embedded(samples, size=64)[1] == 12
    assert embedded(samples, config=make_config(FROZEN, {"cache": False}))[1] == 12


def test_an_interrupted_run_continues(samples):
    with pytest.raises(KeyboardInterrupt):
        embedded(samples, Counting(stop_after=8))
    assert embedded(samples)[1] == 4


def test_a_changed_file_is_recomputed(samples):
    before, _ = embedded(samples)
    picture("blue", np.random.default_rng(1)).save(samples[3].source)
    after, computed = embedded(samples)
    assert computed == 1
    assert (before != after).any(1).nonzero().tolist() == [[3]]


def test_damaged_entries_are_recomputed_and_mended(samples, tmp_path):
    before, _ = embedded(samples)
    with closing(sqlite3.connect(tmp_path / "cache/embeddings/cache.db")) as database, database:
        cut, flipped, swapped, other, *_ = database.execute(
            "SELECT value, checksum, key FROM entries"
        )
        changed = [
            (cut[0][:-4], *cut[1:]),
            (flipped[0][:-2] + b"\x7f\x7f", *flipped[1:]),
            (*other[:2], swapped[2]),
        ]
        database.executemany("UPDATE entries SET value = ?, checksum = ? WHERE key = ?", changed)
    after, computed = embedded(samples)
    torch.testing.assert_close(after, before)
    assert (computed, embedded(samples)[1]) == (3, 0)


def test_runs_share_the_cache(samples):
    expected, _ = embedded(samples, config=make_config({"cache": False}))
    with ThreadPoolExecutor(4) as pool:
        results = list(
            pool.map(lambda network: embedded(samples, network), [Counting() for _ in range(4)])
        )
    for embeddings, _ in [*results, embedded(samples)]:
        torch.testing.assert_close(embeddings, expected)


def test_a_cache_that_cannot_be_written_is_done_without(samples, tmp_path, caplog):
    (tmp_path / "cache").write_text("a file")
    assert embedded(samples)[0].isfinite().all()
    assert caplog.text.count("without caching") == 1


def test_a_second_frozen_run_decodes_nothing_and_gives_the_same_model(
    photos, frozen, tmp_path, monkeypatch
):
    monkeypatch.setenv("OPENSET_CACHE", str(tmp_path / "cache"))
    uncached, first = (openset.train(photos, frozen, cache=cache) for cache in (False, True))
    other_size = openset.train(photos, frozen, image_size=24)
    assert not torch.equal(other_size.examples.hashes[:, 1], first.examples.hashes[:, 1])

    monkeypatch.setattr("openset.data.images.reading.decode_file", None)
    second = openset.train(photos, frozen)
    assert second.id == first.id == uncached.id
    assert torch.equal(second.examples.hashes, uncached.examples.hashes)
    assert torch.equal(second.examples.fingerprints, uncached.examples.fingerprints)


def test_a_deep_images_check_is_not_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENSET_CACHE", str(tmp_path / "cache"))
    values = np.random.default_rng(0).integers(0, 4000, (16, 16), np.uint16)
    Image.fromarray(values).save(tmp_path / "deep.png")
    deep, digests = [Sample(0, tmp_path / "deep.png")], set()
    for top in (4095, 65535):
        steps = Preprocessing(16, integer_range=(0, top))
        digests.add(check_images(deep, steps, cache=cache_of_checks(steps))[0][0].pixel_digest)
    assert len(digests) == 2


def test_a_check_that_passed_a_truncated_file_does_not_vouch_for_it_later(tmp_path, monkeypatch):
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    Image.fromarray(noise).save(cut := tmp_path / "cut.jpg")
    cut.write_bytes(cut.read_bytes()[:1500])
    samples, steps = [Sample(0, cut)], Preprocessing(16)
    with monkeypatch.context() as patch:
        patch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
        assert check_images(samples, steps, cache=cache_of_checks(steps))[0]
    with pytest.raises(openset.OpenSetError):
        check_images(samples, steps, cache=cache_of_checks(steps))
