"""Embeddings on disk, in one SQLite file that runs can share."""

import os
import shutil
import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

from platformdirs import user_cache_path

from openset.errors import OpenSetError
from openset.runtime.messages import log

_SCHEMA = "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB, checksum INTEGER)"
_BYTES_IN_USE = """
    SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
_DROP_OLDEST = """
    DELETE FROM entries WHERE rowid <= (SELECT (9 * min(rowid) + max(rowid)) / 10 FROM entries)
"""


def cache(*, clear: bool = False) -> dict[str, Any]:
    """The embedding cache's folder, size and limit, after deleting its content if `clear`."""
    folder = _folder()
    if clear and folder.is_dir():
        shutil.rmtree(folder)
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    return {"folder": str(folder), "megabytes": size / 1e6, "limit_megabytes": _limit() / 1e6}


class EmbeddingCache:
    """Bytes by an input's hash. `recipe` stands for the weights and the preprocessing."""

    def __init__(self, recipe: str) -> None:
        self._recipe, self._limit, self._works = recipe, _limit(), True
        self._writer: ThreadPoolExecutor | None = None
        self._lock = Lock()  # the threads that read images share the connection
        with self._or_go_without():
            _folder().mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(_folder() / "cache.db", 60, check_same_thread=False)
            self._database.execute(_SCHEMA)
            self._database.execute("PRAGMA synchronous = OFF")  # the checksums guard each entry

    def __enter__(self) -> None:
        """Meanwhile `put` writes on its own thread, so that a GPU does not wait for the disk."""
        self._writer = ThreadPoolExecutor(1)

    def __exit__(self, *error: object) -> None:
        if self._writer:
            self._writer.shutdown()
        self._writer = None

    def get(self, digest: int) -> bytes | None:
        """A damaged entry is only a miss."""
        key, query = f"{self._recipe}{digest}", "SELECT value, checksum FROM entries WHERE key = ?"
        with self._or_go_without():
            for value, checksum in self._database.execute(query, [key]) if self._works else []:
                return bytes(value) if checksum == zlib.crc32(key.encode() + value) else None
        return None

    def put(self, values: Mapping[int, bytes]) -> None:
        if self._writer:
            self._writer.submit(self._write, values)
        else:
            self._write(values)

    def _write(self, values: Mapping[int, bytes]) -> None:
        keyed = {f"{self._recipe}{digest}": value for digest, value in values.items()}
        rows = [(key, value, zlib.crc32(key.encode() + value)) for key, value in keyed.items()]
        if self._works:
            with self._or_go_without(), self._database as database:
                database.executemany("REPLACE INTO entries VALUES (?, ?, ?)", rows)
                while database.execute(_BYTES_IN_USE).fetchone()[0] > self._limit:
                    if not database.execute(_DROP_OLDEST).rowcount:
                        break

    @contextmanager
    def _or_go_without(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (OSError, sqlite3.Error) as error:
            if self._works:
                log.warning("Going on without caching embeddings in %s: %s.", _folder(), error)
            self._works = False


def _folder() -> Path:
    return Path(os.environ.get("OPENSET_CACHE") or user_cache_path("openset")) / "embeddings"


def _limit() -> int:
    megabytes = os.environ.get("OPENSET_CACHE_MB") or "5000"
    if not megabytes.isdecimal():
        raise OpenSetError(f"OPENSET_CACHE_MB is a whole number of megabytes, not {megabytes!r}")
    return int(megabytes) * 10**6
