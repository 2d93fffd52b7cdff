"""Writing results without harming what is already on disk."""

import os
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from openset.errors import OpenSetError

StrPath = str | os.PathLike[str]
PATH_TYPES = (str, os.PathLike)


@contextmanager
def atomic_write(path: Path, *, text: bool = False) -> Iterator[IO[Any]]:
    """Write beside `path`, then rename: a kill or a full disk leaves the earlier file whole."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    options: dict[str, Any] = {"mode": "xb"}
    if text:
        options = {"mode": "x", "encoding": "utf-8", "errors": "backslashreplace", "newline": ""}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open(**options) as out:
                yield out
                out.flush()
                os.fsync(out.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise OpenSetError(f"could not write {path}: {error.strerror or error}") from error


def check_output_file(path: Path, *, force: bool, inputs: Iterable[Any] = ()) -> None:
    """Refuse, before any long work, an output that cannot or must not be written."""
    if path.is_dir():
        raise OpenSetError(f"{path} is a folder; name a file to write")
    if path.exists():
        for given in inputs:
            if isinstance(given, PATH_TYPES) and Path(given).exists() and path.samefile(given):
                raise OpenSetError(f"{path} is an input; write to another file")
        if not force:
            raise OpenSetError(f"{path} exists; pass --force to replace it")
    _check_writable(path)


def check_output_folder(path: Path, *, force: bool, own_files: Collection[str] = ()) -> None:
    """Accept a new or empty folder, or one that holds only an earlier run's `own_files`."""
    if path.exists() and not path.is_dir():
        raise OpenSetError(f"{path} is a file; name a folder to write to")
    if path.is_dir() and not force and any(file.name not in own_files for file in path.iterdir()):
        raise OpenSetError(f"{path} is not empty; name a new folder, or pass --force")
    _check_writable(path / "file")


def _check_writable(path: Path) -> None:
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise OpenSetError(f"cannot write under {folder}: it is not a writable folder")
