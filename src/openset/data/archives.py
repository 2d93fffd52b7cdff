"""A zip archive, read in place as if it were a folder. Nothing is ever unpacked to disk."""

import io
import os
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, Self

from openset.errors import OpenSetError
from openset.runtime.files import StrPath

MAX_UNPACKED = 200 * 10**9
MAX_MEMBER = 2 * 10**9  # a member is read into memory whole
# Real data shrinks far less than this. An archive that does would only fill the memory.
MAX_RATIO = 200
_SMALL_ENOUGH = 10**8  # for any ratio
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800


class _Archive:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._reader: tuple[int, zipfile.ZipFile] | None = None
        self.files: dict[tuple[str, ...], zipfile.ZipInfo] = {}
        self.folders: dict[tuple[str, ...], set[str]] = defaultdict(set, {(): set()})
        for entry in checked_entries(path):
            name = _name_of(entry)
            parts = PurePosixPath(name).parts
            if ".." in parts or PureWindowsPath(name).anchor:
                raise OpenSetError(f"{path} holds {name!r}, which points outside the archive")
            if parts and not name.endswith("/"):
                self.files[parts] = entry
                for depth in reversed(range(len(parts))):
                    is_listed = parts[:depth] in self.folders
                    self.folders[parts[:depth]].add(parts[depth])
                    if is_listed:
                        break

    def read(self, parts: tuple[str, ...]) -> bytes:
        # A forked loader process must not share its parent's position in the file.
        if self._reader is None or self._reader[0] != os.getpid():
            self._reader = os.getpid(), zipfile.ZipFile(self.path)
        try:
            with self._reader[1].open(self.files[parts]) as member:
                return member.read(self.files[parts].file_size)
        except Exception as error:  # each compression method has its own errors
            raise OpenSetError(f"{self.path} is damaged at {'/'.join(parts)}: {error}") from error

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_reader": None}


@dataclass(frozen=True, slots=True)
class Member:
    """A file or folder in an archive, with as much of `Path` as reading data needs."""

    archive: _Archive
    parts: tuple[str, ...] = ()

    def __str__(self) -> str:
        return str(self.archive.path.joinpath(*self.parts))

    def __truediv__(self, name: str) -> "Member":
        joined = os.path.normpath(PurePosixPath(*self.parts, name))
        return Member(self.archive, Path(joined).parts)

    @property
    def name(self) -> str:
        return self.parts[-1] if self.parts else self.archive.path.stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def parent(self) -> "Member":
        return Member(self.archive, self.parts[:-1])

    @property
    def parents(self) -> list["Member"]:
        return [Member(self.archive, self.parts[:end]) for end in reversed(range(len(self.parts)))]

    def is_dir(self) -> bool:
        return self.parts in self.archive.folders

    def is_file(self) -> bool:
        return self.parts in self.archive.files

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def iterdir(self) -> Iterator["Member"]:
        names = self.archive.folders[self.parts]
        return (Member(self.archive, (*self.parts, name)) for name in names)

    def resolve(self) -> Self:
        return self

    absolute = resolve

    def read_bytes(self) -> bytes:
        return self.archive.read(self.parts)

    def open(self, mode: str = "rb") -> io.BytesIO:
        return io.BytesIO(self.read_bytes())


File = Path | Member


def locate(given: StrPath) -> File:
    """An archive is its top folder, and `data.zip/test` a folder inside it."""
    path = Path(given)
    for outer in (path, *path.parents):
        if outer.suffix.lower() == ".zip" and outer.is_file():
            status = outer.stat()
            archive = _opened(outer, (status.st_ino, status.st_mtime_ns, status.st_size))
            return Member(archive, path.relative_to(outer).parts)
    return path


@lru_cache(maxsize=2)
def _opened(path: Path, version: tuple[int, ...]) -> _Archive:
    """Many paths may lead into one archive."""
    return _Archive(path)


def on_disk(file: File) -> Path:
    return file.archive.path if isinstance(file, Member) else file


def checked_entries(file: File) -> list[zipfile.ZipInfo]:
    """What an archive holds, if it keeps to the limits. Only its directory is read."""
    try:
        with file.open("rb") as content, zipfile.ZipFile(content) as archive:
            entries, packed = archive.infolist(), content.seek(0, os.SEEK_END)
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise OpenSetError(f"{file} is truncated, or is not a zip archive") from error
    sizes = [entry.file_size for entry in entries]
    if sum(sizes) > min(MAX_UNPACKED, max(_SMALL_ENOUGH, MAX_RATIO * packed)):
        limits = f"{MAX_UNPACKED // 10**9} GB, and {MAX_RATIO} times the archive's own size"
        raise OpenSetError(f"{file} unpacks to {sum(sizes) / 1e6:,.0f} MB; the limits are {limits}")
    if max(sizes, default=0) > MAX_MEMBER:
        raise OpenSetError(f"{file} holds a file over the limit of {MAX_MEMBER // 10**9} GB")
    if any(entry.flag_bits & _ENCRYPTED for entry in entries):
        raise OpenSetError(f"{file} needs a password; unpack it first")
    return entries


def _name_of(entry: zipfile.ZipInfo) -> str:
    name = entry.filename.replace("\\", "/")
    if not entry.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):  # macOS writes UTF-8 without saying so
            return name.encode("cp437").decode()
    return name
