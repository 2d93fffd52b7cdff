"""The rejects that are kept for review, within the store's size."""

import hashlib
import os
import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from openset.data.sample import Array
from openset.prediction import Prediction
from openset.runtime.messages import counted, log, printable
from openset.serving import limits
from openset.serving.store.database import UNSORTED, WAITING, Database, among
from openset.serving.store.versions import Version

_UNREVIEWED = "decision IS NULL AND NOT pinned"
_ROW_BYTES = 300
_MAX_NAME = 300
_LATELY = 24 * 3600  # seconds
_SECONDS_BETWEEN_WARNINGS = 60


class Reject(NamedTuple):
    prediction: Prediction
    embedding: Array
    content: bytes


def is_settled(prediction: Prediction) -> bool:
    """Whether the model has an answer for it, so that nobody needs to look."""
    return prediction.status == "known" or prediction.rejected_by == "catch-all"


def _digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class Rejects:
    def __init__(self, database: Database, megabytes: float) -> None:
        self._database, self._limit = database, int(megabytes * 1e6)
        self._folder = database.folder / "rejects"
        self._folder.mkdir(exist_ok=True)
        self._bytes, self._count, self._last_loss = 0, 0, 0.0
        self._unwritten, self._last_warning = 0, -float("inf")
        kept = {digest for (digest,) in database.rows("SELECT digest FROM items")}
        for file in self._folder.glob("[0-9a-f]" * 64):
            if file.name not in kept:
                file.unlink()
        self._count_up()

    def add(self, rejects: Sequence[Reject], version: Version) -> None:
        """Whatever goes wrong with the disk, the prediction is still answered."""
        with self._database.lock:
            try:
                with self._database.transaction() as transaction:
                    gone = [d for one in rejects for d in self._add(transaction, one, version)]
                self._remove_files(gone)
            except (OSError, sqlite3.Error) as error:
                self._unwritten += len(rejects)
                self._warn(f"Could not keep {counted(self._unwritten, 'reject')} so far: {error}.")
                self._last_loss = time.time()
                with suppress(OSError, sqlite3.Error):
                    self._count_up()
                    self._remove_files([_digest_of(one.content) for one in rejects])

    def content(self, digest: str) -> bytes | None:
        """None for one that has been dropped, or whose file somebody has deleted."""
        with suppress(FileNotFoundError):
            return self._path(digest).read_bytes() if self.has(digest) else None
        return None

    def has(self, digest: str) -> bool:
        return bool(self._database.value("SELECT 1 FROM items WHERE digest = ?", digest))

    def waiting(self) -> int:
        return int(self._database.value(f"SELECT count(*) FROM items WHERE {WAITING}"))

    def embeddings(self, condition: str, family: int) -> tuple[list[int], Array]:
        """The numbers of the items that meet the condition and have an embedding of that family."""
        query = "SELECT number, vector FROM items JOIN embeddings ON item = number"
        rows = self._database.rows(
            f"{query} WHERE {condition} AND family = ? ORDER BY number", family
        )
        vectors = np.frombuffer(bytearray().join(row["vector"] for row in rows), np.float32)
        return [row["number"] for row in rows], vectors.reshape(len(rows), -1 if rows else 0)

    def rejudge(self, predictions: Sequence[Prediction], version: Version) -> None:
        """Each prediction's `input` is an item's number."""
        with self._database.transaction() as transaction:
            transaction.executemany(
                "UPDATE items SET version = ?, nearest = ?, settled = ? WHERE number = ?",
                [(version.number, p.nearest, is_settled(p), p.input) for p in predictions],
            )

    def replace_embedding(self, number: int, embedding: Array, version: Version) -> None:
        with self._database.transaction() as transaction:
            query = "UPDATE embeddings SET family = ?, vector = ? WHERE item = ?"
            transaction.execute(query, (version.family, embedding.tobytes(), number))

    def unsort_other_families(self, version: Version) -> None:
        with self._database.transaction() as transaction:
            transaction.execute(
                f"UPDATE items SET cluster = {UNSORTED}, settled = 0 WHERE {_UNREVIEWED} "
                "AND number IN (SELECT item FROM embeddings WHERE family != ?)",
                [version.family],
            )

    def delete_discarded(self) -> None:
        with self._database.lock:
            with self._database.transaction() as transaction:
                discarded = "FROM items WHERE decision = 'discard'"
                gone = [digest for (digest,) in transaction.execute(f"SELECT digest {discarded}")]
                transaction.execute(f"DELETE {discarded}")
            self._remove_files(gone)
            self._count_up()

    def summary(self) -> dict[str, Any]:
        return {
            "megabytes": self._bytes / 1e6,
            "limit_megabytes": self._limit / 1e6,
            "dropped": (self._database.setting("dropped") or 0) + self._unwritten,
            "is_dropping": time.time() - self._last_loss < _LATELY,
            "last_dropped": self._database.setting("last_dropped"),
        }

    def _add(self, transaction: sqlite3.Connection, reject: Reject, version: Version) -> list[str]:
        """Returns the digests of what had to go for it."""
        prediction, embedding, content = reject
        digest, name = _digest_of(content), printable(str(prediction.input))[-_MAX_NAME:]
        if self.has(digest):
            return []
        size = len(content) + embedding.nbytes + _ROW_BYTES
        if (gone := self._make_room(transaction, size, settled=is_settled(prediction))) is None:
            why = (
                "it is larger than the store"
                if size > self._limit
                else "reviewed ones fill the store"
            )
            self._note_dropped([] if is_settled(prediction) else [name], why)
            return []
        with self._path(digest).open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        verdict = version.number, prediction.nearest, is_settled(prediction)
        number = transaction.execute(
            "INSERT INTO items (digest, name, bytes, arrived, version, nearest, settled) "
            "VALUES (?, ?, ?, ?, ?, ?, ?)",
            (digest, name, size, time.time(), *verdict),
        ).lastrowid
        vector = embedding.tobytes()
        transaction.execute(
            "INSERT INTO embeddings VALUES (?, ?, ?)", (number, version.family, vector)
        )
        self._bytes, self._count = self._bytes + size, self._count + 1
        return gone

    def _make_room(
        self, transaction: sqlite3.Connection, size: int, *, settled: bool
    ) -> list[str] | None:
        """Drops what is settled, then the oldest that is waiting. None if that is not enough.

        What is settled never takes the place of what is waiting.
        """
        excess, surplus = self._bytes + size - self._limit, 0
        if self._count >= limits.MAX_UNREVIEWED:
            unreviewed = self._database.value(f"SELECT count(*) FROM items WHERE {_UNREVIEWED}")
            surplus = unreviewed + 1 - limits.MAX_UNREVIEWED
        if excess <= 0 and surplus <= 0:
            return []
        chosen = []
        columns, which = "number, digest, name, bytes, settled", f"{_UNREVIEWED} AND settled >= ?"
        query = f"SELECT {columns} FROM items WHERE {which} ORDER BY settled DESC, number"
        for row in transaction.execute(query, [settled]):
            chosen.append(row)
            if (excess := excess - row["bytes"]) <= 0 and len(chosen) >= surplus:
                break
        if excess > 0 or len(chosen) < surplus:
            return None
        transaction.execute(
            f"DELETE FROM items WHERE number IN {among([r['number'] for r in chosen])}"
        )
        self._bytes -= sum(row["bytes"] for row in chosen)
        self._count -= len(chosen)
        lost = [row["name"] for row in chosen if not row["settled"]]
        self._note_dropped(lost, "the oldest that nobody had reviewed")
        return [row["digest"] for row in chosen]

    def _note_dropped(self, names: list[str], why: str) -> None:
        if not names:
            return
        total = (self._database.setting("dropped") or 0) + len(names)
        self._last_loss = time.time()
        self._database.set("dropped", total)
        self._database.set("last_dropped", last := f"{names[-1]} ({why})")
        self._warn(
            f"The store is full, and has dropped {counted(total, 'reject')}. The last: {last}."
        )

    def _warn(self, message: str) -> None:
        if time.monotonic() - self._last_warning > _SECONDS_BETWEEN_WARNINGS:
            self._last_warning = time.monotonic()
            log.warning("%s", message)

    def _remove_files(self, digests: list[str]) -> None:
        for digest in digests:
            if not self.has(digest):  # it may have come again in the same request
                self._path(digest).unlink(missing_ok=True)

    def _count_up(self) -> None:
        ((self._bytes, self._count),) = self._database.rows(
            "SELECT total(bytes), count(*) FROM items"
        )

    def _path(self, digest: str) -> Path:
        return self._folder / digest
