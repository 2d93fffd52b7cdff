"""Limits the decoded pixels that a process's threads hold at once, and those of all its workers."""

import os
from collections import deque
from threading import Condition

from openset.errors import TooLargeForWorkerError, TooManyPixelsError
from openset.runtime import workers

MAX_PIXELS = 250_000_000  # of one picture, and of all large ones together
_USUAL_BYTES = 4  # of a pixel. A pixel that needs more bytes counts as several
# A picture up to full HD never waits, since the number of threads limits their memory.
_SMALL = 2**21


class _Budget:
    """Serves requests in order, so that a stream of small pictures cannot starve a large one."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed, self._taken = Condition(), 0
        self._queue: deque[object] = deque()

    def take(self, pixels: int) -> None:
        with self._changed:
            self._queue.append(turn := object())
            try:
                self._changed.wait_for(
                    lambda: self._queue[0] is turn and self._taken + pixels <= MAX_PIXELS
                )
                self._taken += pixels
            finally:
                self._queue.remove(turn)
                self._changed.notify_all()

    def give_back(self, pixels: int) -> None:
        with self._changed:
            self._taken -= pixels
            self._changed.notify_all()


_budget = _Budget()
if hasattr(os, "register_at_fork"):  # the threads that hold pixels do not exist in the child
    os.register_at_fork(after_in_child=_budget.reset)


class Reservation:
    """One picture's part of the budget."""

    def __init__(self) -> None:
        self._pixels = 0

    def hold(self, width: int, height: int, bytes_per_pixel: int = _USUAL_BYTES) -> None:
        """Releases what was reserved before, and waits until a picture of this size fits."""
        check_size(width, height)
        self.release()  # two threads that waited while holding could wait for each other
        if width * height > _SMALL:
            pixels = min(MAX_PIXELS, width * height * bytes_per_pixel // _USUAL_BYTES)
            if pixels * workers.pool_size > MAX_PIXELS:
                raise TooLargeForWorkerError
            _budget.take(pixels)
            self._pixels = pixels

    def release(self) -> None:
        if self._pixels:
            _budget.give_back(self._pixels)
            self._pixels = 0


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise TooManyPixelsError(f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels")
