"""Keeps rejects in groups: all that arrive during one commit share the next."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import NamedTuple

from openset.data.sample import Array, Sample
from openset.errors import UnreadableInputError
from openset.prediction import Prediction
from openset.runtime.messages import log
from openset.serving.background import running_future
from openset.serving.live import LiveModel
from openset.serving.readers import Readers
from openset.serving.store.rejects import Reject
from openset.serving.store.store import Store

Rejected = tuple[Sample, Prediction, Array]
_Copy = tuple[str, Reject | None]  # a digest, and None if the store has it already


class _Entry(NamedTuple):
    live: LiveModel
    copies: list[_Copy]
    digests: Future[list[str]]


class Keeper:
    def __init__(
        self, store: Store, readers: Readers, on_kept: Callable[[LiveModel], None]
    ) -> None:
        """`on_kept` gets the version that rejected a group, before the group is answered."""
        self._store, self._readers, self._on_kept = store, readers, on_kept
        self._entries: SimpleQueue[_Entry | None] = SimpleQueue()
        self._has_counts = self._is_closed = False
        self._thread = Thread(target=self._run, daemon=True)
        self._thread.start()

    def submit(self, live: LiveModel, rejected: Sequence[Rejected]) -> Future[list[str]]:
        """The result is their digests. It comes once they are on the disk, or counted as lost."""
        digests: Future[list[str]] = running_future()

        def enqueue(copies: list[_Copy | None]) -> None:
            self._entries.put(_Entry(live, [*filter(None, copies)], digests))

        self._readers.map(partial(self._copy, live), rejected, enqueue, digests)
        return digests

    def save_counts(self) -> None:
        """Nobody waits for this."""
        self._has_counts = True
        self._entries.put(None)

    def close(self) -> None:
        self._is_closed = True
        self._entries.put(None)
        self._thread.join()

    def _copy(self, live: LiveModel, rejected: Rejected) -> _Copy | None:
        sample, prediction, embedding = rejected
        try:
            content = live.payloads.content_of(sample)
            if self._store.rejects.has(digest := hashlib.sha256(content).hexdigest()):
                return digest, None
            _, kept = self._readers.read(live.payloads.to_keep, content)
            if isinstance(kept, UnreadableInputError):
                raise kept
        except (OSError, UnreadableInputError) as error:  # a file has changed meanwhile
            log.warning("Could not keep %s: %s.", sample.name, error)
            return None
        return digest, Reject(prediction, embedding, digest, kept or content)

    def _run(self) -> None:
        while not (self._is_closed and self._entries.empty()):
            self._commit_waiting()
            if self._has_counts:
                self._has_counts = False
                self._store.counts.flush()

    def _commit_waiting(self) -> None:
        waiting, groups = [self._entries.get()], defaultdict(list)
        waiting += [self._entries.get() for _ in range(self._entries.qsize())]
        for entry in filter(None, waiting):
            groups[entry.live].append(entry)
        for live, entries in groups.items():
            try:
                rejects = [reject for entry in entries for _, reject in entry.copies if reject]
                self._store.rejects.add(rejects, live.version)
                self._on_kept(live)
            except Exception as error:  # it is each request's to report, and the next must be kept
                for entry in entries:
                    entry.digests.set_exception(error)
            else:
                for entry in entries:
                    entry.digests.set_result([digest for digest, _ in entry.copies])
