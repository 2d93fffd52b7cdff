import mmap
import pickle
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from types import SimpleNamespace

import numpy as np
import pytest

import openset
from openset.data.images.modality import Images
from openset.data.images.preprocessing import Preprocessing
from openset.data.sample import Sample
from openset.engine.decoder import Decoder
from openset.engine.engine import Engine
from openset.engine.runtime import Outputs, Runtime
from openset.runtime.cache import EmbeddingCache

IMAGES = Images(Preprocessing(16))


class MeanColour(Runtime):
    batch_size = 3

    def __init__(self):
        self.sizes = []

    def run(self, values):
        self.sizes.append(len(values))
        return Outputs(values.mean((1, 2), np.float32), {"highest": values.max((1, 2, 3))})

    def report_device(self):
        pass


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENSET_CACHE", str(tmp_path))


def greys(count, unreadable=()):
    """Each is as bright as its row is high."""
    pictures = [np.full((16, 16, 3), row, np.uint8) for row in range(count)]
    return [Sample(n, b"no" if n in unreadable else one) for n, one in enumerate(pictures)]


def test_each_sample_is_embedded_skipped_or_an_error():
    engine = Engine(Decoder(IMAGES, checks=True), runtime := MeanColour())
    embedded = engine.collect(greys(10, {0, 1, 2, 7}), lambda rows, _: [r == 4 for r in rows])
    assert embedded.rows == [3, 5, 6, 8, 9]
    assert embedded.embeddings[:, 0].tolist() == embedded.rows
    assert embedded.outputs.others["highest"].tolist() == embedded.rows
    assert list(embedded.errors) == [0, 1, 2, 7]
    assert {row: one.sample.name for row, one in embedded.checks.items()} == {
        row: row for row in (3, 4, 5, 6, 8, 9)
    }
    assert runtime.sizes == [2, 2, 1]


def test_cached_and_fresh_rows_keep_their_places():
    samples, runtime = greys(6), MeanColour()
    Engine(Decoder(IMAGES), MeanColour(), EmbeddingCache("mean")).collect(samples[::2])
    embedded = Engine(Decoder(IMAGES), runtime, EmbeddingCache("mean")).collect(samples)
    assert (embedded.embeddings[:, 0].tolist(), runtime.sizes) == ([0, 1, 2, 3, 4, 5], [1, 2])


def test_another_process_can_decode_and_read_the_cache():
    samples, decoder, cache = greys(2), Decoder(IMAGES), EmbeddingCache("mean")
    Engine(decoder, MeanColour(), cache).collect(samples[:1])
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        (no_values, known), (values, new) = pool.map(partial(decoder.decode, cache=cache), samples)
    assert (known.cached, no_values) == (bytes(12), None)
    assert (new.cached, values.tolist()) == (None, samples[1].source.tolist())


def test_a_tables_decoder_pickles():
    rows = np.random.default_rng(0).normal(size=(60, 3))
    modality = openset.train((rows, np.arange(60) % 2), device="cpu").modality
    sample, decoder = next(modality.read_inputs(rows, None)), Decoder(modality)
    copy, copied_sample = pickle.loads(pickle.dumps((decoder, sample)))
    assert copy.decode(copied_sample)[0].tolist() == decoder.decode(sample)[0].tolist()


def test_embeddings_that_outgrow_memory_are_mapped_from_a_file(monkeypatch):
    monkeypatch.setattr("openset.runtime.scratch.MAX_IN_MEMORY", 100)
    embeddings = Engine(Decoder(IMAGES), MeanColour()).collect(greys(10)).embeddings
    assert embeddings[:, 0].tolist() == list(range(10))
    while isinstance(embeddings, np.ndarray):
        embeddings = embeddings.base
    assert isinstance(embeddings, mmap.mmap)

    monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=100))
    with pytest.raises(openset.OpenSetError, match="TMPDIR"):
        Engine(Decoder(IMAGES), MeanColour()).collect(greys(10))


def test_workers_use_the_new_cache_after_the_old_one_was_cleared(monkeypatch, eager_workers):
    monkeypatch.setenv("OPENSET_WORKERS", "2")

    def computed():
        Engine(Decoder(IMAGES), runtime := MeanColour(), EmbeddingCache("mean")).collect(greys(9))
        return sum(runtime.sizes)

    assert (computed(), computed()) == (9, 0)
    openset.cache(clear=True)
    assert (computed(), computed()) == (9, 0)
    assert eager_workers
