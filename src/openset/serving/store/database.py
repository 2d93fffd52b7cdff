"""The store's folder and its SQLite file.

A file is complete before a row names it, and is deleted only after the row. So a kill can leave a
file too many, which the next start removes, and never a row without its file.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from threading import RLock
from typing import Any

from openset.data.folders import entries
from openset.errors import OpenSetError
from openset.runtime.files import writing

FORMAT_VERSION = 1
UNSORTED, STRAYS = 0, -1  # in place of a cluster's number
WAITING = "decision IS NULL AND NOT settled"
_DATABASE, _LOCK = "store.db", "store.lock"
_SCHEMA = """
CREATE TABLE settings (key TEXT PRIMARY KEY, value);
-- Versions of one family have the same backbone, and so the same embeddings.
CREATE TABLE versions (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL, file TEXT NOT NULL,
    family INTEGER NOT NULL, created REAL NOT NULL, summary TEXT NOT NULL
);
-- `version` gave the last verdict. An item is `settled` if that one named it or took it as a
-- negative, and `pinned` once a person has chosen its cluster.
CREATE TABLE items (
    number INTEGER PRIMARY KEY AUTOINCREMENT, digest TEXT NOT NULL UNIQUE, name TEXT NOT NULL,
    bytes INTEGER NOT NULL, arrived REAL NOT NULL, version INTEGER NOT NULL, nearest TEXT,
    settled INTEGER NOT NULL, cluster INTEGER NOT NULL DEFAULT 0, position REAL NOT NULL DEFAULT 0,
    pinned INTEGER NOT NULL DEFAULT 0, decision TEXT, label TEXT
);
CREATE INDEX by_cluster ON items (cluster, position);
CREATE INDEX by_turn ON items (settled DESC, number) WHERE decision IS NULL AND NOT pinned;
CREATE TABLE embeddings (
    item INTEGER PRIMARY KEY REFERENCES items ON DELETE CASCADE,
    family INTEGER NOT NULL, vector BLOB NOT NULL
);
-- What each version was taught. The label of a negative is NULL, as among the items.
CREATE TABLE lessons (version INTEGER, item INTEGER, label TEXT, PRIMARY KEY (version, item));
CREATE TABLE clusters (number INTEGER PRIMARY KEY AUTOINCREMENT, suggested TEXT);
CREATE TABLE actions (
    number INTEGER PRIMARY KEY AUTOINCREMENT, tab TEXT NOT NULL, words TEXT NOT NULL,
    changes TEXT NOT NULL
);
CREATE TABLE counts (
    moment INTEGER, promised REAL, inputs INTEGER NOT NULL, rejected INTEGER NOT NULL,
    PRIMARY KEY (moment, promised)
);
"""


class Database:
    """One connection, which threads take turns on."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.lock = folder, RLock()
        is_store = (folder / _LOCK).exists() or (folder / _DATABASE).exists()
        if folder.exists() and not is_store and (not folder.is_dir() or any(entries(folder))):
            raise OpenSetError(f"{folder} is neither a store nor empty; name another --store")
        with writing(folder / _LOCK):
            self._claim = _claim(folder)
        try:
            self._connection = _connect(folder / _DATABASE)
        except BaseException:
            self._claim.close()
            raise

    def close(self) -> None:
        with self.lock:
            self._connection.close()
            self._claim.close()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """It is on the disk once the block ends."""
        with self.lock, self._connection:
            yield self._connection

    def rows(self, query: str, *values: Any) -> list[sqlite3.Row]:
        with self.lock:
            return self._connection.execute(query, values).fetchall()

    def value(self, query: str, *values: Any) -> Any:
        return next((row[0] for row in self.rows(query, *values)), None)

    def setting(self, key: str) -> Any:
        return self.value("SELECT value FROM settings WHERE key = ?", key)

    def set(self, key: str, value: Any) -> None:
        """Within a transaction."""
        self._connection.execute("REPLACE INTO settings VALUES (?, ?)", (key, value))


def among(numbers: Sequence[int]) -> str:
    """For `IN`. SQLite takes only so many parameters."""
    return f"({','.join(str(int(number)) for number in numbers)})"


def _claim(folder: Path) -> sqlite3.Connection:
    """SQLite's own lock, which ends with the process on every system."""
    try:
        claim = sqlite3.connect(folder / _LOCK, timeout=1, check_same_thread=False)
        claim.execute("PRAGMA journal_mode = OFF")
        claim.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise OpenSetError(f"another service is using {folder}") from error
        raise OpenSetError(f"cannot open the store {folder}: {error}") from error
    return claim


def _connect(path: Path) -> sqlite3.Connection:
    try:
        with closing(sqlite3.connect(path)) as first:
            (version,) = first.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                formats = f"format {version}, and this openset reads up to {FORMAT_VERSION}"
                raise OpenSetError(f"the store {path.parent} has {formats}; upgrade openset")
            if not version:
                first.executescript(
                    f"BEGIN; {_SCHEMA} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
                )
        connection = sqlite3.connect(path, check_same_thread=False)
        connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;"
        )
    except sqlite3.Error as error:
        raise OpenSetError(f"cannot open the store {path.parent}: {error}") from error
    connection.row_factory = sqlite3.Row
    return connection
