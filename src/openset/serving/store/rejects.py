"""The rejects that are kept for review, within the store's size."""

import math
import os
import sqlite3
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from openset.data.sample import Array
from openset.prediction import Prediction
from openset.runtime.messages import counted, log, printable
from openset.serving import limits
from openset.serving.store.database import NO_ROOM, UNSORTED, WAITING, Database, among
from openset.serving.store.folder import REJECTS
from openset.serving.store.versions import TAUGHT, Version

_UNREVIEWED = "decision IS NULL AND NOT pinned"
_INCOMING = ".incoming"  # a file until it is complete
_ROW_BYTES = 300
_MAX_NAME = 300
_LATELY = 24 * 3600  # seconds
_SECONDS_BETWEEN_WARNINGS = 60


class Reject(NamedTuple):
    prediction: Prediction
    embedding: Array
    digest: str  # of the input as it came
    content: bytes  # what is kept of it


def is_settled(prediction: Prediction) -> bool:
    """Whether the model has an answer for it, so that nobody needs to look."""
    return prediction.status == "known" or prediction.rejected_by == "catch-all"


class Rejects:
    def __init__(self, database: Database, megabytes: float | None, *, whole: bool) -> None:
        """With `whole`, any number may wait."""
        self._database, self._is_whole = database, whole
        self._limit = math.inf if megabytes is None else int(megabytes * 1e6)
        self._folder = database.folder / REJECTS
        self._bytes, self._count, self._last_loss = 0, 0, 0.0
        self._unwritten, self._unsaid = 0, ""
        # A whole folder's losses are said once, when their count is known.
        self._last_warning = math.inf if whole else -math.inf
        # The number of the last protected item, and the database's count of changes at that time.
        self._protected: int | None = None
        self._changes = 0
        self._path(_INCOMING).unlink(missing_ok=True)
        self._count_up()

    def add(self, rejects: Sequence[Reject], version: Version) -> None:
        """Whatever goes wrong with the disk, the prediction is still answered."""
        with self._database.lock:
            written: list[str] = []
            try:
                if self._database.in_memory:
                    raise OSError(NO_ROOM)
                with self._database.transaction() as transaction:
                    if transaction.total_changes != self._changes:
                        self._protected = None
                    gone = [d for r in rejects for d in self._add(transaction, r, version, written)]
                    self._changes = transaction.total_changes
                self._remove_files(gone)
            except (OSError, sqlite3.Error) as error:
                self._unwritten += len(rejects)
                self._warn(f"Could not keep {counted(self._unwritten, 'reject')} so far: {error}.")
                self._last_loss = time.time()
                with suppress(OSError, sqlite3.Error):
                    self._count_up()
                    self._remove_files([_INCOMING, *written])

    def take_back(self, files: Sequence[Path]) -> None:
        """Files that the database does not name. The next sorting embeds and judges them."""
        facts = sorted((file.stat().st_mtime, file.name, file.stat().st_size) for file in files)
        with self._database.transaction() as transaction:
            for arrived, digest, size in facts:
                number = transaction.execute(
                    "INSERT INTO items (digest, name, bytes, arrived, version, settled) "
                    "VALUES (?, '0', ?, ?, 0, 0)",
                    (digest, size + _ROW_BYTES, arrived),
                ).lastrowid
                transaction.execute("INSERT INTO embeddings VALUES (?, 0, x'')", [number])
        self._count_up()

    def content(self, digest: str) -> bytes | None:
        """None for one that has been dropped, or whose file somebody has deleted."""
        with suppress(FileNotFoundError):
            return self._path(digest).read_bytes() if self.has(digest) else None
        return None

    def has(self, digest: str) -> bool:
        return bool(self._database.value("SELECT 1 FROM items WHERE digest = ?", digest))

    def digests(self, condition: str = "1") -> set[str]:
        rows = self._database.rows(f"SELECT digest FROM items WHERE {condition}")
        return {digest for (digest,) in rows}

    def waiting(self) -> int:
        return int(self._database.value(f"SELECT count(*) FROM items WHERE {WAITING}"))

    def contents_of(self, numbers: Sequence[int]) -> dict[int, bytes | None]:
        query = "SELECT digest FROM items WHERE number = ?"
        return {number: self.content(self._database.value(query, number)) for number in numbers}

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

    def replace_embeddings(self, by_number: Mapping[int, Array], version: Version) -> None:
        with self._database.transaction() as transaction:
            transaction.executemany(
                "UPDATE embeddings SET family = ?, vector = ? WHERE item = ?",
                [(version.family, row.tobytes(), number) for number, row in by_number.items()],
            )

    def unsort_other_families(self, version: Version) -> None:
        with self._database.transaction() as transaction:
            transaction.execute(
                f"UPDATE items SET cluster = {UNSORTED}, settled = 0 WHERE {_UNREVIEWED} "
                f"AND (settled OR cluster != {UNSORTED}) "
                "AND number IN (SELECT item FROM embeddings WHERE family != ?)",
                [version.family],
            )

    def delete(self, numbers: Sequence[int]) -> None:
        """For good. What a version has learned from them stands."""
        chosen = f"number IN {among(numbers)}"
        with self._database.lock:
            # The files go first, which makes room for the change on a full disk.
            for digest in self.digests(chosen):
                self._path(digest).unlink(missing_ok=True)
            with self._database.transaction() as transaction:
                transaction.execute(
                    f"UPDATE lessons SET is_deleted = 1 WHERE item IN {among(numbers)} AND EXISTS "
                    f"(SELECT 1 FROM items WHERE number = item AND {TAUGHT} "
                    "AND items.label IS lessons.label)"
                )
                transaction.execute(f"DELETE FROM items WHERE {chosen}")
            self._count_up()
            self._database.rows("PRAGMA wal_checkpoint(TRUNCATE)")  # the log has their embeddings

    def report_losses(self) -> None:
        """The count as it stands, if it has grown since the last warning."""
        if self._unsaid:
            log.warning("%s", self._unsaid)
        self._unsaid, self._last_warning = "", time.monotonic()

    def summary(self) -> dict[str, Any]:
        return {
            "reject_megabytes": self._bytes / 1e6,
            "limit_megabytes": None if math.isinf(self._limit) else self._limit / 1e6,
            "dropped": (self._database.setting("dropped") or 0) + self._unwritten,
            "is_dropping": time.time() - self._last_loss < _LATELY,
            "last_dropped": self._database.setting("last_dropped"),
        }

    def _add(
        self, transaction: sqlite3.Connection, reject: Reject, version: Version, written: list[str]
    ) -> list[str]:
        """Returns the digests of what had to go for it, and adds its own to `written`."""
        prediction, embedding, digest, content = reject
        name = printable(str(prediction.input))[-_MAX_NAME:]
        if self.has(digest):
            return []
        size = len(content) + embedding.nbytes + _ROW_BYTES
        if (gone := self._make_room(transaction, size)) is None:
            is_large = size > self._limit or self.waiting()
            why = "it is too large" if is_large else "reviewed ones fill the store"
            self._note_dropped([name], why)
            return []
        with open(self._path(_INCOMING), "wb", opener=partial(os.open, mode=0o600)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        self._path(_INCOMING).replace(self._path(digest))
        written.append(digest)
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

    def _make_room(self, transaction: sqlite3.Connection, size: int) -> list[str] | None:
        """Drops what is settled, then the oldest that is not protected. None if that is too few."""
        excess, surplus = self._bytes + size - self._limit, 0
        if self._count >= limits.MAX_UNREVIEWED and not self._is_whole:
            unreviewed = self._database.value(f"SELECT count(*) FROM items WHERE {_UNREVIEWED}")
            surplus = unreviewed + 1 - limits.MAX_UNREVIEWED
        if excess <= 0 and surplus <= 0:
            return []
        chosen = []
        query = f"SELECT number, digest, name, bytes, settled FROM items WHERE {_UNREVIEWED}"
        settled = transaction.execute(f"{query} AND settled = 1 ORDER BY number")
        waiting = transaction.execute(
            f"{query} AND settled = 0 AND number > ? ORDER BY number", [self._last_protected()]
        )
        for row in chain(settled, waiting):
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
        self._note_dropped(lost, "nobody had reviewed it")
        return [row["digest"] for row in chosen]

    def _last_protected(self) -> int:
        """The earliest waiting ones keep half of the room, so that no flood empties the queue."""
        if self._protected is None:
            reviewed = f"SELECT total(bytes) FROM items WHERE NOT ({_UNREVIEWED})"
            self._protected = self._database.value(
                "SELECT coalesce(max(number), 0) FROM ("
                "SELECT number, sum(bytes) OVER (ORDER BY number) AS so_far FROM items "
                f"WHERE {_UNREVIEWED} AND settled = 0 ORDER BY number LIMIT ?) WHERE so_far <= ?",
                limits.MAX_UNREVIEWED // 2,
                (self._limit - self._database.value(reviewed)) / 2,
            )
        return int(self._protected or 0)

    def _note_dropped(self, names: list[str], why: str) -> None:
        if not names:
            return
        total = (self._database.setting("dropped") or 0) + len(names)
        self._last_loss = time.time()
        self._database.set("dropped", total)
        self._database.set("last_dropped", last := f"{names[-1]} ({why})")
        dropped = counted(total, "reject")
        self._warn(f"The store is full, and has dropped {dropped} so far. The last: {last}.")

    def _warn(self, message: str) -> None:
        self._unsaid = message
        if time.monotonic() - self._last_warning > _SECONDS_BETWEEN_WARNINGS:
            self.report_losses()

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
