"""Threads that decode and copy inputs. Each hands the work to a worker process, if it has one."""

import math
import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import lru_cache, partial
from itertools import count
from queue import SimpleQueue
from threading import Thread
from typing import Any

from openset.errors import OpenSetError, TooLargeForWorkerError
from openset.runtime.cores import usable_cores
from openset.runtime.messages import log
from openset.runtime.pool import count_workers
from openset.runtime.workers import SLOT_BYTES, Result, Task, Worker, attempt

_MAX_READERS = 8  # each may hold a very large picture
_MAX_SENT = SLOT_BYTES // 4  # a larger file is decoded mostly outside the interpreter's lock
_pickled = lru_cache(maxsize=4)(pickle.dumps)


class Readers:
    def __init__(self) -> None:
        self._work: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._idle: list[Worker] = []
        size = min(usable_cores(), _MAX_READERS)
        self._threads = [Thread(target=self._run, daemon=True) for _ in range(size)]
        for thread in self._threads:
            thread.start()

    def start_workers(self, function: Callable[[Any], Result]) -> None:
        """Returns once they have imported what `function` needs."""
        size = min(count_workers(), len(self._threads))
        try:
            for _ in range(size):
                self._idle.append(Worker(size, _pickled(function)))
            for worker in self._idle:
                worker.pipe.poll(None)
                worker.is_ready()
        except (EOFError, OSError) as error:
            log.warning("Reading without worker processes, which could not start: %r.", error)
            self._stop_workers()

    def map(
        self,
        function: Callable[[Any], Any],
        items: Sequence[Any],
        then: Callable[[list[Any]], None],
        outcome: Future[Any],
    ) -> None:
        """The last thread to finish gives `then` the results in order, or fails the `outcome`."""
        size = math.ceil(len(items) / len(self._threads))
        starts, finished = range(0, len(items), size), count(1)
        results: list[Any] = [None] * len(items)
        errors: list[Exception] = []

        def work(part: slice) -> None:
            try:
                results[part] = map(function, items[part])
            except Exception as error:
                errors.append(error)
            if next(finished) == len(starts):
                outcome.set_exception(errors[0]) if errors else then(results)

        for start in starts:
            self._work.put(partial(work, slice(start, start + size)))

    def read(self, function: Callable[[Any], Result], source: Any) -> Result:
        """As `attempt`. Call it only from a function that `map` runs."""
        if isinstance(source, bytes) and len(source) <= _MAX_SENT and (worker := self._take()):
            try:
                worker.submit(Task(_pickled(function), pickle.dumps([(source,)])))
                ((values, rest),), _ = worker.results()
                if type(rest) is not TooLargeForWorkerError:
                    return None if values is None else values.copy(), rest
            except (OpenSetError, OSError) as error:
                log.warning("Reading without one of the worker processes: %s.", error)
            finally:
                if not worker.pipe.closed:
                    self._idle.append(worker)
        return attempt(function, source)

    def close(self) -> None:
        for _ in self._threads:
            self._work.put(None)
        for thread in self._threads:
            thread.join()
        self._stop_workers()

    def _take(self) -> Worker | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _stop_workers(self) -> None:
        while worker := self._take():
            worker.stop()

    def _run(self) -> None:
        while work := self._work.get():
            work()
            del work  # it would keep a model alive that is no longer live
