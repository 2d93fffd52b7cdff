import pytest

import openset
from openset.runtime.cache import EmbeddingCache

ENTRY = bytes(3072)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENSET_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "embeddings"


def test_the_oldest_entries_make_room(monkeypatch):
    monkeypatch.setenv("OPENSET_CACHE_MB", "1")
    cache = EmbeddingCache("recipe")
    for start in range(0, 1000, 10):
        cache.put(dict.fromkeys(range(start, start + 10), ENTRY))
    kept = [digest for digest in range(1000) if cache.get(digest) == ENTRY]
    assert kept == list(range(kept[0], 1000))
    assert 200 < len(kept) < 330
    assert 0.8 < openset.cache()["megabytes"] < 1.1


def test_the_command_shows_and_clears_it(run, folder):
    (folder.parent / "mine.txt").parent.mkdir()
    (folder.parent / "mine.txt").write_text("not the cache's")
    EmbeddingCache("recipe").put(dict.fromkeys(range(500), ENTRY))
    assert run("cache").out == f"2 MB of at most 5,000 MB in {folder}\n"
    assert run("cache", "--clear").out.startswith("0 MB")
    assert EmbeddingCache("recipe").get(1) is None
    assert (folder.parent / "mine.txt").exists()


def test_a_damaged_file_is_done_without(folder, caplog):
    folder.mkdir(parents=True)
    (folder / "cache.db").write_bytes(b"not a database" * 100)
    cache = EmbeddingCache("recipe")
    cache.put({1: ENTRY})
    assert (cache.get(1), caplog.text.count("without caching")) == (None, 1)


def test_a_limit_that_is_no_number_is_refused(run, monkeypatch):
    monkeypatch.setenv("OPENSET_CACHE_MB", "5 GB")
    outcome = run("cache")
    assert (outcome.status, "OPENSET_CACHE_MB" in outcome.err) == (2, True)
