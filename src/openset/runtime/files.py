"""Writes files so that a kill or a full disk harms nothing, and tells if one was edited since."""

import hashlib
import os
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from openset.errors import OpenSetError
from openset.runtime.cache import cache_root

StrPath = str | os.PathLike[str]
PATH_TYPES = (str, os.PathLike)
_PARTIAL_FILES = "." + "[0-9a-f]" * 32 + ".partial"
RESULT_SUFFIXES = (".csv", ".jsonl", ".json", ".html", ".png", ".md", ".tex")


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
        for abandoned in unclaimed(path.parent.glob(_PARTIAL_FILES)):
            with suppress(OSError):
                abandoned.unlink()
        try:
            with partial.open(**options) as out:
                claim(out)
                yield out
                out.flush()
                os.fsync(out.fileno())
                if sys.platform == "win32":
                    out.close()  # Windows renames no open file; elsewhere the claim must last
                partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    if path.suffix.lower() in RESULT_SUFFIXES:
        record_checksum(path)


def claim(file: IO[Any]) -> bool:
    """Takes a lock that lasts while the file is open. Windows needs none: it deletes no open file.

    On an SMB share the lock is mandatory, so the file must be used through this descriptor alone.
    """
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:  # it is taken, or the file system has no locks
            return False
    return True


def unclaimed(paths: Iterable[Path]) -> Iterator[Path]:
    """The files that a killed run left behind. A live run has claimed its own."""
    for path in paths:
        try:
            with path.open("r+b") as file:  # NFS locks only a file that is open for writing
                is_free = claim(file)
        except OSError:
            continue
        if is_free:
            yield path


def checksum_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def record_checksum(result: Path) -> None:
    """Beside the cache. Where that fails, the result counts as edited, which needs `force`."""
    with suppress(OSError):
        record = _record_of(result)
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_text(checksum_of(result))


def is_unedited(result: Path) -> bool:
    with suppress(OSError):
        return _record_of(result).read_bytes() == checksum_of(result).encode()
    return False


def _record_of(result: Path) -> Path:
    return cache_root() / "checksums" / hashlib.sha256(os.fsencode(result.resolve())).hexdigest()
