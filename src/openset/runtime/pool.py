"""The one pool of workers. A job borrows it, and it lingers a little for the next job."""

import os
from contextlib import suppress
from itertools import cycle
from multiprocessing import current_process
from threading import Lock, Timer

from openset.errors import OpenSetError
from openset.runtime.cores import usable_cores
from openset.runtime.messages import log
from openset.runtime.workers import Worker

_MAX_WORKERS = 32
_LINGERING_SECONDS = 30


def count_workers() -> int:
    """`OPENSET_WORKERS`, or one for each core. A single core gains nothing from a worker."""
    if (given := os.environ.get("OPENSET_WORKERS")) and not given.isdecimal():
        raise OpenSetError(f"OPENSET_WORKERS is a whole number, not {given!r}")
    cores = usable_cores()
    return int(given) if given else min(cores, _MAX_WORKERS) * (cores > 1)


class Pool:
    def __init__(self) -> None:
        self.workers: list[Worker] = []
        self._borrowed, self._timer = Lock(), Timer(0, self._stop_if_idle)
        self._can_start = True

    def borrow(self, function: bytes) -> bool:
        """Starts the workers, without waiting. False if there are none, or another job has them."""
        size = count_workers()
        # A daemon, such as a DataLoader's worker, may not have children.
        if not (size and self._can_start) or current_process().daemon:
            return False
        if not self._borrowed.acquire(blocking=False):
            return False
        self._timer.cancel()
        try:
            if len(self.workers) != size:
                self._stop()
                for _ in range(size):
                    self.workers.append(Worker(size, function))
        except OSError as error:
            self._give_up(error)
        except BaseException:  # Ctrl-C, after which a notebook goes on
            self.give_back(is_busy=True)
            raise
        self.turns = cycle(self.workers)
        return True

    def is_ready(self) -> bool:
        try:
            return bool(self.workers) and all(worker.is_ready() for worker in self.workers)
        except (EOFError, OSError) as error:
            self._give_up(error)
            return False

    def give_back(self, *, is_busy: bool) -> None:
        """Workers that are still busy with an abandoned job are stopped."""
        if is_busy:
            self._stop()
        self._timer = Timer(_LINGERING_SECONDS, self._stop_if_idle)
        self._timer.daemon = True
        with suppress(RuntimeError):  # Python is shutting down
            self._timer.start()
        self._borrowed.release()

    def forget(self) -> None:
        """In a forked child. The workers stay the parent's."""
        for worker in self.workers:
            worker.disown()
        Pool.__init__(self)

    def _give_up(self, error: Exception) -> None:
        log.warning("Reading without worker processes, which could not start: %r.", error)
        self._can_start = False
        self._stop()

    def _stop_if_idle(self) -> None:
        if self._borrowed.acquire(blocking=False):
            self._stop()
            self._borrowed.release()

    def _stop(self) -> None:
        while self.workers:
            self.workers.pop().stop()


POOL = Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL.forget)
