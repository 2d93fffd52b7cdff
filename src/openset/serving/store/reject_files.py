"""The file of each reject, which its digest names."""

import os
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

_INCOMING = ".incoming"  # starts the name of a file until it is complete
_MAX_WRITERS = 16


class RejectFiles:
    def __init__(self, folder: Path) -> None:
        self._folder, self._writers = folder, ThreadPoolExecutor(_MAX_WRITERS)
        self.close = self._writers.shutdown
        self.remove([file.name for file in folder.glob(f"{_INCOMING}*")])

    def read(self, digest: str) -> bytes:
        return (self._folder / digest).read_bytes()

    def write(self, contents: Mapping[str, bytes]) -> dict[str, OSError]:
        """Returns the error of each that failed. The others, and their names, are on the disk.

        The files are synced side by side, so that a group waits for the disk about once.
        """
        each = self._writers.map if len(contents) > 1 else map
        outcomes = zip(contents, each(self._write, contents, contents.values()), strict=True)
        errors = {digest: error for digest, error in outcomes if error}
        with suppress(OSError):  # Windows and some network disks cannot sync a folder
            folder = os.open(self._folder, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
        return errors

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            (self._folder / name).unlink(missing_ok=True)

    def _write(self, digest: str, content: bytes) -> OSError | None:
        incoming = self._folder / f"{_INCOMING}-{digest}"
        try:
            with open(incoming, "wb", opener=partial(os.open, mode=0o600)) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            incoming.replace(self._folder / digest)
        except OSError as error:
            with suppress(OSError):
                incoming.unlink()
            return error
        return None
