import sqlite3
from contextlib import closing

import pytest

import openset
from openset.runtime.cache import EmbeddingCache

ENTRY = bytes(3072)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENSET_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "embeddings"


def hits_in_a_pass(digests):
    """As a run uses the cache: it looks a batch up, and stores what it lacked."""
    cache, hits = EmbeddingCache("recipe"), 0
    for start in range(0, len(digests), 10):
        batch = digests[start : start + 10]
        missing = [digest for digest in batch if cache.get(digest) != ENTRY]
        cache.put(dict.fromkeys(missing, ENTRY), [one for one in batch if one not in missing])
        hits += len(batch) - len(missing)
    return hits


def test_a_pass_over_more_than_fits_hits_the_share_that_fits(monkeypatch):
    monkeypatch.setenv("OPENSET_CACHE_MB", "1")  # 244 pages, of which an entry takes one
    assert hits_in_a_pass(range(1000)) == 0
    for _ in range(2):
        assert 215 < hits_in_a_pass(range(1000)) < 244
    assert 0.8 < openset.cache()["megabytes"] < 1.1


def test_the_run_that_is_longest_unused_makes_room(monkeypatch):
    monkeypatch.setenv("OPENSET_CACHE_MB", "1")
    first, second, third = range(100), range(100, 200), range(200, 300)
    for digests in (first, second, [*first, *third]):
        hits_in_a_pass(digests)
    assert hits_in_a_pass([*first, *third]) == 200
    assert hits_in_a_pass(second) < 50


def test_clearing_leaves_what_is_not_the_cache_s(run, folder):
    EmbeddingCache("recipe").put({1: ENTRY})
    (folder / "mine.npy").write_bytes(bytes(10**6))
    outcome = run("cache", "--clear")
    assert (outcome.out[:4], "mine.npy" in outcome.err) == ("0 MB", True)
    assert [file.name for file in folder.iterdir()] == ["mine.npy"]


@pytest.mark.parametrize(
    ("columns", "is_ours"),
    [("key TEXT PRIMARY KEY, value BLOB, checksum INTEGER", True), ("day, text, mood", False)],
)
def test_only_a_cache_is_written_to_and_cleared(run, folder, columns, is_ours):
    folder.mkdir(parents=True)
    with closing(sqlite3.connect(folder / "cache.db")) as database:
        database.execute(f"CREATE TABLE IF NOT EXISTS entries ({columns})")
    before = (folder / "cache.db").read_bytes()
    hits_in_a_pass([1])
    assert hits_in_a_pass([1]) == is_ours
    assert run("cache", "--clear").status == (0 if is_ours else 2)
    assert [file.read_bytes() for file in folder.iterdir()] == ([] if is_ours else [before])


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


def test_entries_that_give_way_displace_no_embedding(monkeypatch):
    monkeypatch.setenv("OPENSET_CACHE_MB", "1")
    hits_in_a_pass(range(200))
    EmbeddingCache("checks", gives_way=True).put(dict.fromkeys(range(500), ENTRY))
    assert hits_in_a_pass(range(200)) == 200
