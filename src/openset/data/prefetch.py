"""Reads ahead on threads, in order and in bounded memory. Decoders release the GIL."""

import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from openset.errors import OpenSetError, UnreadableInputError

Item = TypeVar("Item")
Result = TypeVar("Result")
Batch = list[tuple[Item, Result | UnreadableInputError]]
_MAX_THREADS = 64


def usable_cores() -> int:
    """This process's share, where `torchrun` started several on the machine."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (cores or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def read_batches(
    samples: Iterable[Item], read: Callable[[Item], Result], batch_size: int
) -> Iterator[Batch[Item, Result]]:
    """Each sample beside what `read` gave for it, or the reason that it could not be read."""

    def attempt(sample: Item) -> Result | UnreadableInputError:
        try:
            return read(sample)
        except UnreadableInputError as error:
            # A fresh error lets go of the traceback, and of the pixels that it holds.
            return UnreadableInputError(str(error))

    def read_all(batch: list[Item]) -> Batch[Item, Result]:
        return [(sample, attempt(sample)) for sample in batch]

    threads = min(usable_cores(), _MAX_THREADS)
    remaining = iter(samples)
    pending: deque[Future[Batch[Item, Result]]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        while batch := list(islice(remaining, batch_size)):
            pending.append(pool.submit(read_all, batch))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def none_readable(causes: Mapping[str | int, str], what: str) -> OpenSetError:
    """One line with the commonest cause, since a list of every file would bury it."""
    cause, count = Counter(causes.values()).most_common(1)[0]
    name = next(name for name in causes if causes[name] == cause)
    others = f" and {count - 1:,} more" * (count > 1)
    return OpenSetError(f"none of {what} can be read. {name}{others}: {cause}")
