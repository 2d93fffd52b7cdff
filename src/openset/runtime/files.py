"""Writing a file so that a kill or a full disk harms nothing that is already there."""

import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from openset.errors import OpenSetError

StrPath = str | os.PathLike[str]
PATH_TYPES = (str, os.PathLike)
_PARTIAL_FILES = "." + "[0-9a-f]" * 32 + ".partial"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Makes its folder. A failure is put down to this file, and not to what it was made from."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise OpenSetError(f"could not write {path}: {error.strerror or error}") from error


@contextmanager
def atomic_write(path: Path, *, text: bool = False) -> Iterator[IO[Any]]:
    """Write beside `path`, then rename."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    options: dict[str, Any] = {"mode": "xb"}
    if text:
        options = {"mode": "x", "encoding": "utf-8", "errors": "backslashreplace", "newline": ""}
    with writing(path):
        _remove_abandoned(path.parent)
        try:
            with partial.open(**options) as out, _claimed(partial):
                yield out
                out.flush()
                os.fsync(out.fileno())
                out.close()  # Windows renames no open file
                partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def _remove_abandoned(folder: Path) -> None:
    """What a killed run left behind. A live run has claimed its file."""
    for partial in folder.glob(_PARTIAL_FILES):
        with suppress(OSError), _claimed(partial) as is_ours:
            if is_ours:
                partial.unlink()


@contextmanager
def _claimed(path: Path) -> Iterator[bool]:
    """A lock that ends with its process. Windows needs none: it deletes no open file."""
    if sys.platform == "win32":
        yield True
        return
    import fcntl

    with path.open("rb") as file:
        is_ours = False
        with suppress(OSError):  # it is taken, or the file system has no locks
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_ours = True
        yield is_ours
