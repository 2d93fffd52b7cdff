"""How a program of our own manages its memory. Imports no torch."""

import atexit
import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_KEPT_BYTES = 2**30


def keep_freed_memory() -> None:
    """glibc gives each large tensor back to the system, which then clears every page anew.

    That costs a network on the CPU about a tenth of its time. This changes the whole process, so
    only a program of our own calls it, before other threads start.
    """
    if platform.libc_ver()[0] == "glibc":
        for setting in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(setting, _KEPT_BYTES)
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)  # only the first heap keeps large tensors


def collect_seldom() -> None:
    """Python's cycle collector would walk all of torch's objects many times, and at the exit."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
