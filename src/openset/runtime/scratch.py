"""Temporary files that loader processes can open by name. The next run removes what a kill left."""

import atexit
import math
import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from openset.errors import OpenSetError
from openset.runtime.files import claim, unclaimed

MAX_IN_MEMORY = 2**30  # bytes of one array
_PREFIX, _LOCK = "openset-scratch-", "lock"


class ScratchFile:
    """It is deleted with this object, but not with a copy in another process."""

    def __init__(self) -> None:
        self.path = _folder() / uuid.uuid4().hex
        weakref.finalize(self, _delete, self.path, os.getpid())

    @contextmanager
    def filling(self, source: object) -> Iterator[IO[bytes]]:
        """`source` is what the content comes from, for the message."""
        try:
            with self.path.open("wb") as out:
                yield out
        except OSError as error:
            if error.errno is None:  # a decompressor's
                raise
            raise OpenSetError(
                f"could not unpack {source} into {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with more room"
            ) from error


def large_array(shape: tuple[int, int]) -> NDArray[np.float32]:
    """Uninitialised. A large one is mapped from a file without a name, which no kill can leave."""
    if (size := 4 * math.prod(shape)) <= MAX_IN_MEMORY:
        return np.empty(shape, np.float32)
    with tempfile.TemporaryFile() as file:
        # Writing to a mapped page that the disk has no room for would kill the process.
        if size > shutil.disk_usage(folder := tempfile.gettempdir()).free:
            raise OpenSetError(
                f"{folder} has no room for {size / 1e9:.1f} GB of embeddings. "
                "Set TMPDIR to a folder with more room"
            )
        return np.asarray(np.memmap(file, np.float32, "w+", shape=shape))


def _delete(path: Path, owner: int) -> None:
    if os.getpid() == owner:
        path.unlink(missing_ok=True)


@cache
def _folder() -> Path:
    """This process's own, which no other user can read. Those of killed runs are removed."""
    folders = Path(tempfile.gettempdir()).glob(f"{_PREFIX}*")
    for lock in unclaimed(folder / _LOCK for folder in folders if not folder.is_symlink()):
        with suppress(OSError):
            lock.unlink()  # on Windows, it is this that fails for a live run
            shutil.rmtree(lock.parent)
    folder, owner = Path(tempfile.mkdtemp(prefix=_PREFIX)), os.getpid()
    claim(held := (folder / _LOCK).open("xb"))

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:
            held.close()
            shutil.rmtree(folder, ignore_errors=True)

    return folder
