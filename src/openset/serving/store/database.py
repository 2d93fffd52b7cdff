"""The store's SQLite file.

A file is complete before it has its name, and no file is deleted because the database does not
name it: the database may be new, or an older backup. `../startup.py` takes such files back in.
"""

import json
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from threading import RLock
from typing import Any

from openset.errors import OpenSetError
from openset.serving.store.folder import DATABASE, claim, is_disk_full, make_store_private

FORMAT_VERSION = 3
DatabaseError = sqlite3.Error
NO_ROOM = "the disk was full when the service started; make room, and start the service again"
_FORMAT_1 = """
CREATE TABLE settings (key TEXT PRIMARY KEY, value);
-- Versions of one family have the same backbone, and so the same embeddings.
CREATE TABLE versions (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL, file TEXT NOT NULL,
    family INTEGER NOT NULL, created REAL NOT NULL, summary TEXT NOT NULL
);
-- `version` gave the last verdict. items.py derives an item's state from `settled` (that version
-- accepted it or took it as a negative), `pinned` (a reviewer chose its cluster) and `decision`.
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
-- The items that each version has learned. The label of a negative is NULL, as among the items.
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
_FORMAT_2 = """
-- Such an item stays learned, but cannot be learned again: the user has deleted its picture.
ALTER TABLE lessons ADD COLUMN is_deleted INTEGER NOT NULL DEFAULT 0;
-- The decisions that a version cannot learn. A new decision gets a new try.
CREATE TABLE skips (
    item INTEGER REFERENCES items ON DELETE CASCADE, version INTEGER, reason TEXT NOT NULL,
    PRIMARY KEY (item, version)
);
CREATE TRIGGER try_again AFTER UPDATE OF decision ON items
BEGIN DELETE FROM skips WHERE item = new.number; END;
"""
_FORMAT_3 = """
-- Until it is decided, a spot check waits on a page of its own. `answer` is NULL for unknown.
ALTER TABLE items ADD COLUMN is_check INTEGER NOT NULL DEFAULT 0;
CREATE TABLE checks (
    item INTEGER PRIMARY KEY REFERENCES items ON DELETE CASCADE, kind TEXT NOT NULL,
    day INTEGER NOT NULL, priority REAL NOT NULL, version INTEGER NOT NULL, answer TEXT
);
CREATE INDEX by_day ON checks (day);
DROP INDEX by_turn;
CREATE INDEX by_turn ON items (settled DESC, number)
    WHERE decision IS NULL AND NOT is_check AND NOT pinned;
CREATE INDEX to_check ON items (number) WHERE decision IS NULL AND is_check;
ALTER TABLE actions ADD COLUMN is_undone INTEGER NOT NULL DEFAULT 0;
-- The catch-all took these, which are also among the rejected.
ALTER TABLE counts ADD COLUMN caught INTEGER NOT NULL DEFAULT 0;
CREATE TABLE switches (moment REAL NOT NULL, version INTEGER NOT NULL);
"""
# Each is from the format before it, and the first from nothing.
_MIGRATIONS = _FORMAT_1, _FORMAT_2, _FORMAT_3


class Database:
    """One connection, which threads take turns on.

    With `in_memory` it is a copy, for a start on a full disk, and the folder is only read.
    """

    def __init__(self, folder: Path, *, in_memory: bool = False) -> None:
        self.folder, self.lock, self.in_memory = folder, RLock(), in_memory
        path = folder / DATABASE
        with ExitStack() as stack:
            try:
                stack.enter_context(closing(claim(folder)))
            except OSError as error:
                if not (in_memory and is_disk_full(error)):
                    raise
            self.is_new = not (path.exists() and path.stat().st_size)
            if self.is_new and not in_memory:
                _make_file(path)
            make_store_private(folder)
            self._connection = _copy(None if self.is_new else path) if in_memory else _open(path)
            stack.enter_context(closing(self._connection))
            _prepare(self._connection, folder)
            self._close = stack.pop_all().close

    def close(self) -> None:
        with self.lock:
            self._close()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """The changes are on the disk once the block ends."""
        with self.lock, self._connection:
            yield self._connection

    def write(self, statement: str, *rows: Sequence[Any]) -> None:
        """Runs the statement once for each row of values, in one transaction."""
        with self.transaction() as transaction:
            transaction.executemany(statement, rows)

    def rows(self, query: str, *values: Any) -> list[Any]:
        with self.lock:
            return self._connection.execute(query, values).fetchall()

    def column(self, query: str, *values: Any) -> list[Any]:
        return [value for (value,) in self.rows(query, *values)]

    def value(self, query: str, *values: Any) -> Any:
        return next(iter(self.column(query, *values)), None)

    def content(self) -> bytes:
        """A whole database file, with every change so far."""
        with self.lock:
            return self._connection.serialize()

    def setting(self, key: str) -> Any:
        return self.value("SELECT value FROM settings WHERE key = ?", key)

    def set(self, key: str, value: Any) -> None:
        """Call this within a transaction."""
        self._connection.execute("REPLACE INTO settings VALUES (?, ?)", (key, value))


def among(numbers: Sequence[int]) -> str:
    """A list for `IN`, written out because SQLite limits the number of parameters."""
    return f"({','.join(str(int(number)) for number in numbers)})"


@contextmanager
def explaining_failure(folder: Path) -> Iterator[None]:
    """Says why the store does not open, and how to go on."""
    try:
        yield
    except (OSError, sqlite3.Error, json.JSONDecodeError) as error:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        damage = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR
        if isinstance(error, OSError) or code not in damage:
            raise OpenSetError(
                f"cannot write to the store {folder}: {getattr(error, 'strerror', None) or error}; "
                "name a folder that you can write to with --store DIR"
            ) from error
        raise OpenSetError(
            f"{folder / DATABASE} is damaged ({error}). Nothing was deleted. Move that file out of "
            f"the store, with {DATABASE}-wal if there is one, put a backup in its place if you "
            "have one, and start again. The service then recovers every version and reject from "
            "their own files"
        ) from error


def _make_file(path: Path) -> None:
    """SQLite would delete the log of a database that was moved aside, with its last changes."""
    if (changes := path.with_name(f"{path.name}-wal")).exists():
        changes.rename(path.with_name(f"{changes.name}.{time.strftime('%Y%m%d-%H%M%S')}"))
    path.touch()


def _open(path: Path) -> sqlite3.Connection:
    if not os.access(path, os.W_OK):  # SQLite would open it, and fail at the first reject
        raise PermissionError(f"{path.name} is read-only")
    try:
        return _connect(path, "NORMAL")
    except sqlite3.Error as error:
        if not is_disk_full(error):
            raise
    return _connect(path, "EXCLUSIVE")  # this needs no file of shared memory


def _connect(path: Path, locking: str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, check_same_thread=False)
    try:
        connection.executescript(
            f"PRAGMA locking_mode = {locking}; PRAGMA journal_mode = WAL; PRAGMA user_version;"
        )
    except BaseException:
        connection.close()
        raise
    return connection


def _copy(path: Path | None) -> sqlite3.Connection:
    copy = sqlite3.connect(":memory:", check_same_thread=False)
    if path:
        with closing(sqlite3.connect(path)) as source:
            source.execute("PRAGMA locking_mode = EXCLUSIVE")
            source.backup(copy)
    return copy


def _prepare(connection: sqlite3.Connection, folder: Path) -> None:
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        formats = f"format {version}, and this openset reads up to {FORMAT_VERSION}"
        raise OpenSetError(f"the store {folder} has {formats}; upgrade openset")
    if (found := connection.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
        raise sqlite3.DatabaseError(found.splitlines()[-1])
    connection.executescript(
        "PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;"
    )
    if steps := "".join(_MIGRATIONS[version:]):
        connection.executescript(f"BEGIN; {steps} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;")
