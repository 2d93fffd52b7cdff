"""The rejects that are kept for review, within the store's size."""

import math
import sqlite3
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from openset.data.sample import Array
from openset.prediction import Prediction
from openset.runtime.messages import counted, log, printable
from openset.serving import limits
from openset.serving.store.database import NO_ROOM, Database, among
from openset.serving.store.folder import REJECTS
from openset.serving.store.items import UNSORTED, State, is_in
from openset.serving.store.reject_files import RejectFiles
from openset.serving.store.versions import Version

_EMBEDDED = "FROM items JOIN embeddings ON item = number"
_ROW_BYTES = 300
_MAX_NAME = 300
_LATELY = 24 * 3600  # seconds
_SECONDS_BETWEEN_WARNINGS = 60


class Reject(NamedTuple):
    prediction: Prediction
    embedding: Array
    digest: str  # of the input as it came
    content: bytes  # what is kept of it


def is_answered(prediction: Prediction) -> bool:
    """Whether the model has an answer for the input, so that no reviewer needs to look."""
    return prediction.status == "known" or prediction.rejected_by == "catch-all"


def _stacked(rows: Sequence[Any]) -> Array:
    """The vectors in the rows' last column."""
    vectors = np.frombuffer(bytearray().join(row[-1] for row in rows), np.float32)
    return vectors.reshape(len(rows), -1 if rows else 0)


class Rejects:
    def __init__(self, database: Database, megabytes: float | None, *, whole: bool) -> None:
        """With `whole`, any number of rejects may wait."""
        self._database, self._is_whole = database, whole
        self.limit_megabytes = None if megabytes is None else int(megabytes * 1e6) / 1e6
        self._limit = math.inf if megabytes is None else int(megabytes * 1e6)
        self._files = RejectFiles(database.folder / REJECTS)
        self._digests: set[str] = set()  # of the items that are committed
        self._bytes, self._last_loss = 0, 0.0
        self._unwritten, self._pending_warning = 0, ""
        # `review` reports its losses once, when their count is known.
        self._last_warning = math.inf if whole else -math.inf
        # These two hold while the database's count of changes is `_changes`.
        self._protected: int | None = None  # the number of the last protected item
        self._unreviewed = self._changes = -1
        self._recount()

    def close(self) -> None:
        self._files.close()
        self.report_losses()

    def add(self, rejects: Sequence[Reject], version: Version) -> None:
        """In one transaction, and from one thread at a time.

        Whatever goes wrong with the disk, the predictions are still answered, and a reject that
        cannot be kept takes no other with it.
        """
        new: dict[str, Reject] = {}
        for reject in rejects:
            if not self.has(reject.digest):
                new.setdefault(reject.digest, reject)
        if not new:
            return
        errors = (
            dict.fromkeys(new, OSError(NO_ROOM))
            if self._database.in_memory
            else self._files.write({digest: reject.content for digest, reject in new.items()})
        )
        for error in errors.values():
            self._note_unwritten(error)
        if written := [reject for digest, reject in new.items() if digest not in errors]:
            self._commit(written, version)

    def recover(self, files: Sequence[Path]) -> None:
        """Adds files that the database does not list. The next clustering predicts on them."""
        facts = sorted((file.stat().st_mtime, file.name, file.stat().st_size) for file in files)
        with self._database.transaction() as transaction:
            for arrived, digest, size in facts:
                number = transaction.execute(
                    "INSERT INTO items (digest, name, bytes, arrived, version, settled) "
                    "VALUES (?, '0', ?, ?, 0, 0)",
                    (digest, size + _ROW_BYTES, arrived),
                ).lastrowid
                transaction.execute("INSERT INTO embeddings VALUES (?, 0, x'')", [number])
        self._recount()

    def content(self, digest: str) -> bytes | None:
        """None if the item has been dropped, or if somebody has deleted its file."""
        with suppress(FileNotFoundError):
            return self._files.read(digest) if self.has(digest) else None
        return None

    def has(self, digest: str) -> bool:
        """It waits for no commit."""
        return digest in self._digests

    def digests(self, states: State) -> set[str]:
        return set(self._database.column(f"SELECT digest FROM items WHERE {is_in(states)}"))

    def count(self, states: State) -> int:
        # One query for each state, since the index serves no union.
        queries = (f"SELECT count(*) FROM items WHERE {is_in(state)}" for state in states)
        with self._database.lock:
            return sum(map(self._database.value, queries))

    def contents_of(self, numbers: Sequence[int]) -> dict[int, bytes | None]:
        query = "SELECT digest FROM items WHERE number = ?"
        return {number: self.content(self._database.value(query, number)) for number in numbers}

    def embeddings(
        self, states: State, version: Version, *, only_stale: bool = False
    ) -> tuple[list[int], Array]:
        """The numbers and embeddings of the items in those states and of the version's family.

        With `only_stale`, an item is left out if this version gave its last verdict.
        """
        condition = is_in(states) + (f" AND version != {version.number}" if only_stale else "")
        query = f"SELECT number, vector {_EMBEDDED} WHERE {condition} AND family = ?"
        rows = self._database.rows(f"{query} ORDER BY number", version.family)
        return [number for number, _ in rows], _stacked(rows)

    def named(self, version: Version) -> dict[str, tuple[list[str], Array]]:
        """By name, the digests and the embeddings of the items that have it."""
        query = f"SELECT label, digest, vector {_EMBEDDED} WHERE {is_in(State.NAMED)}"
        rows = self._database.rows(f"{query} AND family = ? ORDER BY label", version.family)
        groups = {label: list(own) for label, own in groupby(rows, itemgetter(0))}
        return {name: ([row[1] for row in own], _stacked(own)) for name, own in groups.items()}

    def latest(self) -> int:
        """The number of the last item that came."""
        return int(self._database.value("SELECT max(number) FROM items") or 0)

    def latest_waiting(self, count: int) -> list[str]:
        query = (
            f"SELECT digest FROM items WHERE {is_in(State.WAITING)} ORDER BY number DESC LIMIT ?"
        )
        return self._database.column(query, count)

    def of_other_families(self, version: Version) -> list[int]:
        """The undecided items that the version must embed again."""
        query = f"SELECT number {_EMBEDDED} WHERE {is_in(State.UNDECIDED)} AND family != ?"
        return self._database.column(f"{query} ORDER BY number", version.family)

    def set_verdicts(self, predictions: Sequence[Prediction], version: Version) -> None:
        """Each prediction's `input` is an item's number."""
        self._database.write(
            "UPDATE items SET version = ?, nearest = ?, settled = ? WHERE number = ?",
            *((version.number, p.nearest, is_answered(p), p.input) for p in predictions),
        )

    def set_embeddings(self, by_number: Mapping[int, Array], version: Version) -> None:
        rows = ((version.family, row.tobytes(), number) for number, row in by_number.items())
        self._database.write("UPDATE embeddings SET family = ?, vector = ? WHERE item = ?", *rows)

    def unsort_other_families(self, version: Version) -> None:
        self._database.write(
            f"UPDATE items SET cluster = {UNSORTED}, settled = 0 "
            f"WHERE {is_in(State.UNREVIEWED)} AND (settled OR cluster != {UNSORTED}) "
            "AND number IN (SELECT item FROM embeddings WHERE family != ?)",
            [version.family],
        )

    def delete(self, numbers: Sequence[int]) -> None:
        """Deletes the items for good. A version keeps what it has learned from them."""
        chosen = f"number IN {among(numbers)}"
        with self._database.lock:
            # The files go first, which makes room for the change on a full disk.
            self._files.remove(self._database.column(f"SELECT digest FROM items WHERE {chosen}"))
            with self._database.transaction() as transaction:
                transaction.execute(
                    f"UPDATE lessons SET is_deleted = 1 WHERE item IN {among(numbers)} AND EXISTS "
                    f"(SELECT 1 FROM items WHERE number = item AND {is_in(State.LABELLED)} "
                    "AND items.label IS lessons.label)"
                )
                transaction.execute(f"DELETE FROM items WHERE {chosen}")
            self._recount()
            self._database.rows("PRAGMA wal_checkpoint(TRUNCATE)")  # the log has their embeddings

    def report_losses(self) -> None:
        """Logs the count of lost rejects, if it has grown since the last warning."""
        if self._pending_warning:
            log.warning("%s", self._pending_warning)
        self._pending_warning, self._last_warning = "", time.monotonic()

    @property
    def megabytes(self) -> float:
        return self._bytes / 1e6

    @property
    def is_dropping(self) -> bool:
        return time.time() - self._last_loss < _LATELY

    def dropped(self) -> int:
        return (self._database.setting("dropped") or 0) + self._unwritten

    def _commit(self, rejects: Sequence[Reject], version: Version) -> None:
        """Lists rejects whose files are written. If that fails, each is tried alone."""
        try:
            with self._database.lock:
                with self._database.transaction() as transaction:
                    if transaction.total_changes != self._changes:
                        self._protected, self._unreviewed = None, self.count(State.UNREVIEWED)
                    gone = {
                        d for reject in rejects for d in self._add(transaction, reject, version)
                    }
                self._changes = transaction.total_changes
                self._digests |= {reject.digest for reject in rejects} - gone
                self._digests -= gone
        except sqlite3.Error as error:
            self._changes = -1
            with suppress(sqlite3.Error):
                self._recount()
            if len(rejects) > 1:
                for reject in rejects:
                    self._commit([reject], version)
                return
            self._note_unwritten(error)
            gone = {rejects[0].digest}
        with suppress(OSError):  # the next start takes such a file back in
            self._files.remove(gone)

    def _add(self, transaction: sqlite3.Connection, reject: Reject, version: Version) -> list[str]:
        """Returns the digests of the items dropped to make room, or its own if there is none."""
        prediction, embedding, digest, content = reject
        name = printable(str(prediction.name))[-_MAX_NAME:]
        size = len(content) + embedding.nbytes + _ROW_BYTES
        if (gone := self._make_room(transaction, size)) is None:
            is_large = size > self._limit or self.count(State.WAITING)
            why = "it is too large" if is_large else "reviewed ones fill the store"
            self._note_dropped([name], why)
            return [digest]
        verdict = version.number, prediction.nearest, is_answered(prediction)
        number = transaction.execute(
            "INSERT INTO items (digest, name, bytes, arrived, version, nearest, settled) "
            "VALUES (?, ?, ?, ?, ?, ?, ?)",
            (digest, name, size, time.time(), *verdict),
        ).lastrowid
        vector = embedding.tobytes()
        transaction.execute(
            "INSERT INTO embeddings VALUES (?, ?, ?)", (number, version.family, vector)
        )
        self._bytes, self._unreviewed = self._bytes + size, self._unreviewed + 1
        return gone

    def _make_room(self, transaction: sqlite3.Connection, size: int) -> list[str] | None:
        """Drops answered items, then the oldest unprotected ones. None if those are too few."""
        excess = self._bytes + size - self._limit
        surplus = 0 if self._is_whole else self._unreviewed + 1 - limits.MAX_UNREVIEWED
        if excess <= 0 and surplus <= 0:
            return []
        numbers, digests, lost, freed = [], [], [], 0
        query = "SELECT number, digest, name, bytes, settled FROM items WHERE {} AND number > ?"
        candidates = (
            transaction.execute(f"{query.format(is_in(state))} ORDER BY number", [after])
            for state, after in [(State.ANSWERED, 0), (State.UNPINNED, self._last_protected())]
        )
        for number, digest, name, length, has_answer in chain.from_iterable(candidates):
            numbers.append(number)
            digests.append(digest)
            lost += [] if has_answer else [name]
            if (freed := freed + length) >= excess and len(numbers) >= surplus:
                break
        else:
            return None
        transaction.execute(f"DELETE FROM items WHERE number IN {among(numbers)}")
        self._bytes, self._unreviewed = self._bytes - freed, self._unreviewed - len(numbers)
        self._note_dropped(lost, "nobody had reviewed it")
        return digests

    def _last_protected(self) -> int:
        """The earliest waiting items keep half of the room, so no flood empties the queue."""
        if self._protected is None:
            reviewed = f"SELECT total(bytes) FROM items WHERE {is_in(~State.UNREVIEWED)}"
            self._protected = self._database.value(
                "SELECT coalesce(max(number), 0) FROM ("
                "SELECT number, sum(bytes) OVER (ORDER BY number) AS so_far FROM items "
                f"WHERE {is_in(State.UNPINNED)} ORDER BY number LIMIT ?) WHERE so_far <= ?",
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

    def _note_unwritten(self, error: Exception) -> None:
        self._unwritten, self._last_loss = self._unwritten + 1, time.time()
        self._warn(f"Could not keep {counted(self._unwritten, 'reject')} so far: {error}.")

    def _warn(self, message: str) -> None:
        self._pending_warning = message
        if time.monotonic() - self._last_warning > _SECONDS_BETWEEN_WARNINGS:
            self.report_losses()

    def _recount(self) -> None:
        with self._database.lock:
            self._bytes = self._database.value("SELECT total(bytes) FROM items")
            self._digests = set(self._database.column("SELECT digest FROM items"))
