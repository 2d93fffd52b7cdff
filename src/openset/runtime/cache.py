"""Embeddings on disk, in one SQLite file that runs can share."""

import os
import sqlite3
import time
import zlib
from array import array
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Lock
from typing import TypedDict

from platformdirs import user_cache_path

from openset.errors import OpenSetError
from openset.runtime.messages import counted, listing, log

_FILES = ("cache.db", "cache.db-journal")
_TABLE = "CREATE TABLE entries (key TEXT PRIMARY KEY, run INTEGER, checksum INTEGER, value BLOB)"
# Of version 0.3.0 and before. A key holds the version, so nothing in it can be hit.
_OLD_TABLE = "CREATE TABLE entries (key TEXT PRIMARY KEY, value BLOB, checksum INTEGER)"
_SCHEMA = f"""
    {_TABLE.replace("TABLE", "TABLE IF NOT EXISTS")};
    CREATE INDEX IF NOT EXISTS by_run ON entries (run DESC);
"""
_BYTES_IN_USE = """
    SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
# The oldest run makes room, from its end. Were it from its start, a second pass over more than
# fits would drop each entry just before it is needed.
_MAKE_ROOM = """
    DELETE FROM entries WHERE rowid IN (SELECT rowid FROM entries ORDER BY run, rowid DESC LIMIT 16)
"""


class CacheSize(TypedDict):
    folder: str
    megabytes: float
    limit_megabytes: float


def cache(*, clear: bool = False) -> CacheSize:
    """Return where the embedding cache is and how large, after emptying it if `clear`.

    Example:
        >>> openset.cache(clear=True)["megabytes"]
    """
    folder = _folder()
    own = [folder / name for name in _FILES]
    if clear and own[0].exists():
        try:
            with closing(sqlite3.connect(own[0], 60)) as database:
                _own_tables(database)
        except sqlite3.Error as error:
            advice = "If it is not a file of yours, delete it by hand"
            raise OpenSetError(f"{own[0]} was not deleted: {error}. {advice}") from error
        for file in own:
            file.unlink(missing_ok=True)
    if clear and (others := sorted(entry.name for entry in folder.glob("*") if entry not in own)):
        log.warning("Did not delete what is not the cache's: %s.", listing(others))
    size = sum(file.stat().st_size for file in own if file.is_file())
    return {"folder": str(folder), "megabytes": size / 1e6, "limit_megabytes": _limit() / 1e6}


class EmbeddingCache:
    """Bytes by an input's hash. `recipe` stands for the weights and the preprocessing."""

    def __init__(self, recipe: str, folder: Path | None = None, *, gives_way: bool = False) -> None:
        """With `gives_way`, its entries count as the oldest, so they displace no embedding."""
        self._gives_way = gives_way
        self._folder = folder or _folder().absolute()
        self._recipe, self._limit, self._works = recipe, _limit(), True
        self._writer: ThreadPoolExecutor | None = None
        self._lock = Lock()  # the threads that read images share the connection
        self._run = time.time_ns()
        self._hits, self.n_hits = array("q"), 0  # they join this run only once room is made
        with self._or_go_without():
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            self._database = sqlite3.connect(self._folder / _FILES[0], 60, check_same_thread=False)
            if _OLD_TABLE in _own_tables(self._database):
                self._database.execute("DROP TABLE IF EXISTS entries")
            self._database.execute("PRAGMA synchronous = OFF")  # the checksums guard each entry
            self._database.executescript(_SCHEMA)

    def __reduce__(self) -> tuple[type, tuple[str, Path], dict[str, int]]:
        """A worker opens a connection of its own for each run, since the file may be a new one."""
        return type(self), (self._recipe, self._folder), {"_run": self._run}

    def __enter__(self) -> None:
        """Meanwhile `put` writes on its own thread, so that a GPU does not wait for the disk."""
        self._writer = ThreadPoolExecutor(1)

    def __exit__(self, *error: object) -> None:
        if self._writer:
            self._writer.shutdown()
        if self.n_hits:
            log.info("Took %s from the cache.", counted(self.n_hits, "embedding"))
        self._writer, self.n_hits = None, 0

    def get(self, digest: int) -> bytes | None:
        """A damaged entry is only a miss."""
        key, query = f"{self._recipe}{digest}", "SELECT value, checksum FROM entries WHERE key = ?"
        with self._or_go_without():
            for value, checksum in self._database.execute(query, [key]) if self._works else []:
                return bytes(value) if checksum == zlib.crc32(key.encode() + value) else None
        return None

    def put(self, values: Mapping[int, bytes], hits: Sequence[int] = ()) -> None:
        """`hits` were read by this run, perhaps in another process, and so are not to make room."""
        self.n_hits += len(hits)
        if self._writer:
            self._writer.submit(self._write, values, hits)
        else:
            self._write(values, hits)

    def _write(self, values: Mapping[int, bytes], hits: Sequence[int]) -> None:
        self._hits.extend(hits)
        keyed = {f"{self._recipe}{digest}": value for digest, value in values.items()}
        run = 0 if self._gives_way else self._run
        rows = [(key, run, zlib.crc32(key.encode() + v), v) for key, v in keyed.items()]
        if self._works and rows:
            with self._or_go_without(), self._database as database:
                database.executemany("REPLACE INTO entries VALUES (?, ?, ?, ?)", rows)
                while database.execute(_BYTES_IN_USE).fetchone()[0] > self._limit:
                    read = ((self._run, f"{self._recipe}{digest}") for digest in self._hits)
                    database.executemany("UPDATE entries SET run = ? WHERE key = ?", read)
                    del self._hits[:]
                    if not database.execute(_MAKE_ROOM).rowcount:
                        break

    @contextmanager
    def _or_go_without(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (OSError, sqlite3.Error) as error:
            if self._works:
                log.warning("Going on without caching embeddings in %s: %s.", self._folder, error)
            self._works = False


def _own_tables(database: sqlite3.Connection) -> set[str]:
    """Raises an error if the database has any other."""
    rows = database.execute("SELECT sql FROM sqlite_master WHERE type = 'table'")
    if not (tables := {sql for (sql,) in rows}) <= {_TABLE, _OLD_TABLE}:
        raise sqlite3.DatabaseError(f"{_FILES[0]} is the database of another program")
    return tables


def cache_root() -> Path:
    return Path(os.environ.get("OPENSET_CACHE") or user_cache_path("openset"))


def _folder() -> Path:
    return cache_root() / "embeddings"


def _limit() -> int:
    megabytes = os.environ.get("OPENSET_CACHE_MB") or "5000"
    if not megabytes.isdecimal():
        raise OpenSetError(f"OPENSET_CACHE_MB is a whole number of megabytes, not {megabytes!r}")
    return int(megabytes) * 10**6
