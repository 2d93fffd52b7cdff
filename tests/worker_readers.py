"""Readers that a worker process can import. A sample's source is its number, or a file."""

import os
import signal
import time
from pathlib import Path

import numpy as np

from openset.data.sample import Sample
from openset.errors import UnreadableInputError
from openset.runtime import workers


def numbers(count):
    return (Sample(row, row) for row in range(count))


def portable(sample):
    return sample.source, None, None


def slowly(sample):
    """Slow only outside the workers, so that a short job is sure to move to them."""
    time.sleep(0 if workers.pool_size else 0.01)
    if sample.source % 100 == 7:
        raise UnreadableInputError(f"no {sample.source}")
    return np.full((50, 50), sample.source), os.getpid()


def crashing_at(row, sample):
    if sample.source == row and workers.pool_size:
        os.kill(os.getpid(), signal.SIGKILL)
    return slowly(sample)


def crashing_once(mark, sample):
    if workers.pool_size and not Path(mark).exists():
        Path(mark).touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return slowly(sample)


def faulty(sample):
    if workers.pool_size:
        raise ZeroDivisionError("a fault in the program")
    return slowly(sample)
