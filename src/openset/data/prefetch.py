"""Reads samples ahead of their use, in order and in bounded memory.

A job starts on threads, which cost nothing to start but share the interpreter's lock. It moves to
worker processes once its consumer is kept waiting, so a small job or a slow network starts none.
"""

import math
import pickle
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from operator import length_hint
from typing import Any, Generic, TypeVar

from openset.data.sample import Array, Sample
from openset.errors import OpenSetError, TooLargeForWorkerError
from openset.runtime.cores import usable_cores
from openset.runtime.pool import POOL
from openset.runtime.workers import SLOT_BYTES, SLOTS, Result, Task, attempt

Item = TypeVar("Item")
# A sample's source, frame and box in a form that pickles cheaply, or None if it has no such form.
Portable = tuple[Any, Any, Any] | None
Outcome = tuple[list[Result], float]  # of a chunk, with the processor's seconds

MAX_AHEAD = 2048  # samples, whatever the number of cores
_MAX_THREADS = 32
_CHUNK_SECONDS = 0.02
_LOCKED_SECONDS = 2e-4  # about how long reading one image holds the interpreter's lock
# Workers are used once the consumer has lost so many seconds, or is expected to, and such a share
# of its time. It loses time by waiting for a result, or for the lock that the threads hold.
_WORTH_STARTING, _WORTH_REUSING = 0.2, 0.02
_LEAST_SHARE = 0.05


def read_ahead(
    items: Iterable[Item],
    read: Callable[[Any], Result],
    portable: Callable[[Item], Portable],
    batch_size: int,
) -> Generator[tuple[Item, Array | None, Any], None, None]:
    """Yields each item with the two results of `read`, or with None and an `UnreadableInputError`.

    `read` must pickle. In a worker it gets a sample that was made from the item's portable form.
    An array may lie in shared memory, so copy it before asking for the next item. `batch_size` is
    how many items the consumer takes at once.
    """
    reader = _Reader(read, portable, batch_size)
    try:
        yield from reader.results(iter(items))
    finally:
        reader.close()


class _Reader(Generic[Item]):
    def __init__(
        self, read: Callable[[Any], Result], portable: Callable[[Item], Portable], batch_size: int
    ) -> None:
        self._read, self._portable, self._batch_size = read, portable, batch_size
        self._cores = min(usable_cores(), _MAX_THREADS)
        self._threads = ThreadPoolExecutor(self._cores)
        self._pending: deque[tuple[list[Item], Callable[[], Outcome]]] = deque()
        self._seconds, self._bytes = _CHUNK_SECONDS, 1  # of one item, as last measured
        self._function = b""  # `read` as the workers get it
        self._has_pool = self._in_workers = False

    def results(self, items: Iterator[Item]) -> Iterator[tuple[Item, Array | None, Any]]:
        done, lost, began = 0, 0.0, time.perf_counter()
        while self._fill(items):
            chunk, finish = self._pending[0]
            start = time.perf_counter()
            results, seconds = finish()
            self._pending.popleft()
            self._seconds = max(seconds / len(chunk), 1e-6)
            self._bytes = max(self._bytes, getattr(results[-1][0], "nbytes", 0))
            # Even a slow consumer waits for its first batch.
            if (done := done + len(chunk)) > self._batch_size and not self._has_pool:
                now, locked = time.perf_counter(), min(seconds, len(chunk) * _LOCKED_SECONDS)
                lost += max(now - start, locked)
                enough = _WORTH_REUSING if POOL.workers else _WORTH_STARTING
                is_worth_it = lost * max(1, length_hint(items) / done) > enough
                if (
                    is_worth_it
                    and lost > _LEAST_SHARE * (now - began)
                    and self._portable(chunk[-1])
                ):
                    self._borrow_pool()
            for item, (values, rest) in zip(chunk, self._completed(chunk, results), strict=True):
                yield item, values, rest

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        if self._has_pool:
            POOL.give_back(is_busy=bool(self._pending))

    def _borrow_pool(self) -> None:
        self._function = self._function or pickle.dumps(partial(_read_portable, self._read))
        self._has_pool = POOL.borrow(self._function)

    def _fill(self, items: Iterator[Item]) -> bool:
        """Starts chunks until enough are under way. False once all are done."""
        is_ready = self._has_pool and POOL.is_ready()
        while True:
            size, most = self._for_workers() if self._in_workers else self._for_threads()
            if len(self._pending) >= most or not (chunk := list(islice(items, size))):
                return bool(self._pending)
            task = self._task_for(chunk) if is_ready else None
            if task and len(self._pending) < SLOTS * len(POOL.workers):
                (worker := next(POOL.turns)).submit(task)
                self._pending.append((chunk, worker.results))
            else:
                self._pending.append((chunk, self._threads.submit(self._read_all, chunk).result))
            self._in_workers = bool(task)

    def _for_threads(self) -> tuple[int, int]:
        """The size of a chunk, and how many may be under way. Quick reads get few threads."""
        threads = min(self._cores, math.ceil(self._seconds / _LOCKED_SECONDS))
        size = math.ceil(min(_CHUNK_SECONDS / self._seconds, self._batch_size / threads))
        return size, 1 + min(max(threads, math.ceil(self._batch_size / size)), 4 * self._cores)

    def _for_workers(self) -> tuple[int, int]:
        most = SLOTS * len(POOL.workers)
        size = min(_CHUNK_SECONDS / self._seconds, SLOT_BYTES // self._bytes, MAX_AHEAD // most)
        return max(1, int(size)), most

    def _task_for(self, chunk: list[Item]) -> Task | None:
        if not all(portables := [self._portable(item) for item in chunk]):
            return None
        arguments = pickle.dumps(portables, pickle.HIGHEST_PROTOCOL)
        return Task(self._function, arguments) if len(arguments) <= SLOT_BYTES else None

    def _read_all(self, chunk: list[Item]) -> Outcome:
        start = time.thread_time()
        return [attempt(self._read, item) for item in chunk], time.thread_time() - start

    def _completed(self, chunk: list[Item], results: list[Result]) -> list[Result]:
        """What was too large for a worker's share of the memory is read here, within the whole."""
        rows = [row for row, one in enumerate(results) if type(one[1]) is TooLargeForWorkerError]
        again = self._threads.map(partial(attempt, self._read), [chunk[row] for row in rows])
        for row, result in zip(rows, again, strict=True):
            results[row] = result
        return results


def _read_portable(read: Callable[[Sample], Result], source: Any, frame: Any, box: Any) -> Result:
    return read(Sample(0, source, frame=frame, box=box))


def none_readable(causes: Mapping[str | int, str], what: str) -> OpenSetError:
    """One line with the commonest cause, since a list of every file would bury it."""
    cause, count = Counter(causes.values()).most_common(1)[0]
    name = next(name for name in causes if causes[name] == cause)
    others = f" and {count - 1:,} more" * (count > 1)
    return OpenSetError(f"none of {what} can be read. {name}{others}: {cause}")
