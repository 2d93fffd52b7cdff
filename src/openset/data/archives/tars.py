"""Reads a tar archive. A plain tar is read in place.

A compressed tar can be read only from its start, so it is unpacked once, into a temporary file.
"""

import io
import lzma
import posixpath
import tarfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from openset.data.archives.members import Archive, Parts, check_sizes, check_total, read_range
from openset.data.encodings import POINTER, decode_names, refuse_pointer
from openset.errors import OpenSetError
from openset.runtime.messages import listing, log
from openset.runtime.scratch import ScratchFile

_CHUNK = 2**20
_MAX_LINKS = 8  # in a row
_AS_BYTES: dict[str, Any] = {"encoding": "utf-8", "errors": "surrogateescape"}


class TarArchive(Archive):
    def __init__(self, path: Path, encoding: str | None) -> None:
        super().__init__(path)
        with path.open("rb") as file:
            refuse_pointer(path, file.read(len(POINTER)))
        try:
            self._scratch = _unpacked(path)
            self._plain = self._scratch.path if self._scratch else path
            entries = _entries(self._plain)
        except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, OSError) as error:
            raise OpenSetError(f"{path} is truncated or damaged, or is no tar archive") from error
        check_sizes(path, [entry.size for entry in entries], path.stat().st_size)
        names = decode_names([e.name.encode(**_AS_BYTES) for e in entries], encoding, path)
        by_name = {posixpath.normpath(entry.name): entry for entry in entries}
        left_out = []
        for name, entry in zip(names, entries, strict=True):
            if (target := _followed(entry, by_name)).isfile() and not target.issparse():
                self.add(name, (target.offset_data, target.size))
            elif not entry.isdir():
                left_out.append(name)
        if left_out:
            message = "Left out links and other special files in %s: %s. Unpack it to use them."
            log.warning(message, path, listing(left_out))

    def reader(self, parts: Parts) -> Callable[[], bytes]:
        return partial(read_range, self._plain, *self.files[parts])


def _unpacked(path: Path) -> ScratchFile | None:
    """The decompressed tar, or None if it is not compressed."""
    with tarfile.open(path) as archive:
        stream: Any = archive.fileobj
        if isinstance(stream, io.BufferedReader):
            return None
        stream.seek(0)
        scratch, packed = ScratchFile(), path.stat().st_size
        with scratch.filling(path) as out:
            while out.write(stream.read(_CHUNK)):
                check_total(path, out.tell(), packed)
    return scratch


def _entries(plain: Path) -> list[tarfile.TarInfo]:
    with plain.open("rb") as file, tarfile.open(fileobj=file, mode="r:", **_AS_BYTES) as archive:
        entries = archive.getmembers()
        # tarfile takes a missing or damaged header for the end.
        file.seek(archive.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("the end marker is missing")
    return entries


def _followed(entry: tarfile.TarInfo, by_name: dict[str, tarfile.TarInfo]) -> tarfile.TarInfo:
    """The entry that a link leads to. A link is never followed out of the archive."""
    for _ in range(_MAX_LINKS):
        if not (entry.issym() or entry.islnk()):
            break
        folder = posixpath.dirname(entry.name) if entry.issym() else ""
        entry = by_name.get(posixpath.normpath(posixpath.join(folder, entry.linkname)), entry)
    return entry
