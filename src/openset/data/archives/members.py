"""What all archives share: size limits, and members that behave like paths."""

import io
import os
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, Self

from openset.errors import OpenSetError

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tbz", ".tar.xz", ".txz")
MAX_UNPACKED = 200 * 10**9
MAX_MEMBER = 2 * 10**9  # a member is read into memory whole
# Real data shrinks far less than this. A higher ratio would only fill the memory.
MAX_RATIO = 200
_SMALL_ENOUGH = 10**8  # bytes, up to which any ratio is allowed

Parts = tuple[str, ...]


class Archive(ABC):
    """An archive holds no open file, so that any thread or process may read from it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files: dict[Parts, Any] = {}  # what `reader` needs to find each
        self.folders: dict[Parts, set[str]] = defaultdict(set, {(): set()})

    def add(self, name: str, place: Any) -> None:
        name = name.replace("\\", "/")
        if name.endswith("/"):  # a folder, such as the `/` that Dropbox's archives start with
            return
        parts = PurePosixPath(name).parts
        if ".." in parts or PureWindowsPath(name).anchor:
            raise OpenSetError(f"{self.path} holds {name!r}, which points outside the archive")
        if parts:
            self.files[parts] = place
        for depth in reversed(range(len(parts))):
            is_listed = parts[:depth] in self.folders
            self.folders[parts[:depth]].add(parts[depth])
            if is_listed:
                break

    @abstractmethod
    def reader(self, parts: Parts) -> Callable[[], bytes]:
        """Reads one file. It pickles without the rest of the archive's index."""


@dataclass(frozen=True, slots=True)
class Member:
    """A file or folder in an archive, with as much of `Path` as reading data needs."""

    archive: Archive
    parts: Parts = ()

    def __str__(self) -> str:
        return str(self.archive.path.joinpath(*self.parts))

    def __truediv__(self, name: str) -> "Member":
        if name.strip(".") and "/" not in name:  # a plain name, as each one of a listing is
            return Member(self.archive, (*self.parts, name))
        joined = os.path.normpath(PurePosixPath(*self.parts, name))
        return Member(self.archive, Path(joined).parts)

    @property
    def name(self) -> str:
        return self.parts[-1] if self.parts else self.archive.path.stem.removesuffix(".tar")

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
        return self.archive.reader(self.parts)()

    def open(self, mode: str = "rb") -> io.BytesIO:
        return io.BytesIO(self.read_bytes())


File = Path | Member


def read_range(path: Path, offset: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)


def check_sizes(archive: File, sizes: Sequence[int], packed: int) -> None:
    check_total(archive, sum(sizes), packed)
    if max(sizes, default=0) > MAX_MEMBER:
        raise OpenSetError(f"{archive} holds a file over the limit of {MAX_MEMBER // 10**9} GB")


def check_total(archive: File, unpacked: int, packed: int) -> None:
    if unpacked > min(MAX_UNPACKED, max(_SMALL_ENOUGH, MAX_RATIO * packed)):
        size = f"{unpacked / 1e6:,.0f} MB or more"
        limits = f"{MAX_UNPACKED // 10**9} GB, and {MAX_RATIO} times the archive's own size"
        raise OpenSetError(f"{archive} unpacks to {size}; the limits are {limits}")
