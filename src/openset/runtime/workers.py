"""A worker process, which writes arrays into memory that it shares with this process.

joblib's loky starts it without importing `__main__`. The memory has no name, and the worker stops
when its pipe closes, so a kill leaves nothing behind. An executor would leave its named semaphores.
"""

import multiprocessing.process
import os
import pickle
import signal
import time
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from multiprocessing import Pipe, heap
from threading import Lock
from typing import Any

import numpy as np
from joblib.externals.loky.backend import get_context, reduction
from PIL import ImageFile

from openset.errors import OpenSetError, UnreadableInputError

SLOTS = 3  # the tasks that a worker may have waiting
SLOT_BYTES = 2**22
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_BETWEEN_TASKS = -1
_SAFE_PATH, _environment = "PYTHONSAFEPATH", Lock()

Result = tuple[Any, Any]  # an array or None, and whatever else was found
pool_size = 0  # within a worker, the number of workers

if hasattr(heap, "reduce_arena"):  # loky has its own table of reducers; Windows needs no entry
    reduction.register(heap.Arena, heap.reduce_arena)
_unpickled = lru_cache(maxsize=1)(pickle.loads)


@dataclass
class Task:
    """A function, and a list of tuples of its arguments. Both are pickled."""

    function: bytes
    arguments: bytes
    crashes: list[int] = field(default_factory=list)  # the row at which each worker died


class Worker:
    """Runs its tasks in order, each in the next of its slots."""

    def __init__(self, pool_size: int, function: bytes) -> None:
        """It unpickles `function` as it starts, so that its imports are done when it is ready."""
        memory = _shared_memory(SLOTS * SLOT_BYTES + 8)
        self._slots, self._row = _views_of(memory)
        self._arguments = memory, pool_size, function
        self._tasks: deque[tuple[int, Task]] = deque()
        self._next_slot, self._ready = 0, False
        self._start()

    def is_ready(self) -> bool:
        """Whether it has finished starting. Raises `EOFError` if it could not start."""
        self._ready = self._ready or (self.pipe.poll() and self.pipe.recv())
        return self._ready

    def submit(self, task: Task) -> None:
        self._tasks.append((self._next_slot, task))
        self._send(self._next_slot, task)
        self._next_slot = (self._next_slot + 1) % SLOTS

    def results(self) -> tuple[list[Result], float]:
        """Those of its oldest task, and their seconds. The arrays last until the next `submit`."""
        slot, task = self._tasks[0]
        while True:
            try:
                self._ready = self._ready or self.pipe.recv()
                outcome = self.pipe.recv()
                break
            except (EOFError, OSError):
                self._restart(task)
        self._tasks.popleft()
        if isinstance(outcome, Exception):
            raise outcome
        results, places, seconds = outcome
        memory = self._slots[slot]
        for row, shape, dtype, offset in places:
            results[row] = np.ndarray(shape, dtype, memory, offset), results[row][1]
        return results, seconds

    def stop(self) -> None:
        self.pipe.close()
        self._process.terminate()
        self._process.join()

    def disown(self) -> None:
        """In a forked child, which would keep the worker's pipe open, and stop it as it exits."""
        self.pipe.close()
        vars(multiprocessing.process)["_children"].discard(self._process)

    def _start(self) -> None:
        self.pipe, theirs = Pipe()
        self._ready, self._row[0] = False, _BETWEEN_TASKS
        self._process = get_context("loky").Process(
            target=_work, args=(theirs, *self._arguments), daemon=True, env=_ONE_THREAD
        )
        with theirs, _safe_path():
            self._process.start()

    def _restart(self, task: Task) -> None:
        self.stop()
        task.crashes.append(int(self._row[0]))
        if task.crashes.count(_BETWEEN_TASKS) > 1:
            raise OpenSetError(
                f"a worker process keeps stopping, with the exit code {self._process.exitcode}. "
                "Set OPENSET_WORKERS=0 to read without workers"
            )
        self._start()
        for waiting in self._tasks:
            self._send(*waiting)

    def _send(self, slot: int, task: Task) -> None:
        # Through the slot, since a pipe that is full in both directions would block for ever.
        self._slots[slot, : len(task.arguments)] = np.frombuffer(task.arguments, np.uint8)
        # One death may be the system's doing. Two at the same row are that input's.
        fatal = {row for row in task.crashes if task.crashes.count(row) > 1}
        folder = os.curdir
        with suppress(OSError):  # it may have been deleted
            folder = os.getcwd()  # noqa: PTH109
        settings = folder, ImageFile.LOAD_TRUNCATED_IMAGES  # the user's program may change these
        with suppress(OSError):  # `results` will find that the worker has died
            self.pipe.send((slot, task.function, fatal, settings))


def attempt(function: Callable[..., Result], *arguments: Any) -> Result:
    """For an unreadable input, the result is None and the error."""
    try:
        return function(*arguments)
    except UnreadableInputError as error:
        # A fresh error lets go of the traceback, and of the pixels that it holds.
        return None, type(error)(str(error))


def _work(pipe: Any, memory: Any, size: int, first_function: bytes) -> None:
    global pool_size
    pool_size = size
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the main process to handle
    _unpickled(first_function)
    slots, row = _views_of(memory)
    with suppress(EOFError, OSError):  # the main process has ended
        pipe.send(True)
        while True:
            slot, function, fatal, (folder, ImageFile.LOAD_TRUNCATED_IMAGES) = pipe.recv()
            outcome: Any
            try:
                os.chdir(folder)
                outcome = _run(_unpickled(function), slots[slot], row, fatal)
            except Exception as error:
                outcome = error
            row[0] = _BETWEEN_TASKS
            pipe.send(outcome)


def _run(function: Callable[..., Result], slot: Any, at: Any, fatal: Collection[int]) -> Any:
    """The results without the arrays that fit into the slot, where those lie, and the seconds."""
    results: list[Result] = []
    places, offset, start = [], 0, time.thread_time()
    values: Any
    for at[0], arguments in enumerate(pickle.loads(slot.data)):
        if len(results) in fatal:
            values, rest = None, UnreadableInputError("its decoder crashed or ran out of memory")
        else:
            values, rest = attempt(function, *arguments)
        if values is not None and offset + values.nbytes <= SLOT_BYTES:
            np.ndarray(values.shape, values.dtype, slot, offset)[...] = values
            places.append((len(results), values.shape, values.dtype.str, offset))
            values, offset = None, offset + values.nbytes
        results.append((values, rest))
    return results, places, time.thread_time() - start


@contextmanager
def _safe_path() -> Iterator[None]:
    """Python would otherwise import a worker's first modules from the working folder.

    loky's own helper processes take no environment but this process's.
    """
    with _environment:
        is_new = _SAFE_PATH not in os.environ
        os.environ.setdefault(_SAFE_PATH, "1")
        try:
            yield
        finally:
            if is_new:
                del os.environ[_SAFE_PATH]


def _shared_memory(size: int) -> Any:
    if not hasattr(os, "memfd_create"):
        return heap.Arena(size)
    # Unlike a file in /dev/shm, this is not limited to the 64 MB that a container has there.
    os.ftruncate(descriptor := os.memfd_create("openset"), size)
    weakref.finalize(memory := heap.Arena(size, descriptor), os.close, descriptor)
    return memory


def _views_of(memory: Any) -> tuple[Any, Any]:
    """The slots, and a counter that holds the row which the worker is at."""
    content = np.frombuffer(memory.buffer, np.uint8)
    return content[:-8].reshape(SLOTS, SLOT_BYTES), content[-8:].view(np.int64)
