"""A zip archive, read in place."""

import os
import struct
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO

from openset.data.archives.members import Archive, File, Parts, check_sizes
from openset.data.encodings import POINTER, decode_names, refuse_pointer
from openset.errors import OpenSetError

_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_DEFLATE64 = 9  # Windows packs large archives with it
_METHODS = {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA}
_METHODS |= {_DEFLATE64, getattr(zipfile, "ZIP_ZSTANDARD", _DEFLATE64)}  # from Python 3.14
_LOCAL_HEADER = struct.Struct("<26x2H")  # it ends with the lengths of the name and the extra field
_UNICODE_PATH = 0x7075  # the extra field in which WinRAR and others repeat a name as UTF-8
_CHUNK = 8192  # Deflate64 can swell that to 150 MB


class ZipArchive(Archive):
    def __init__(self, path: Path, encoding: str | None) -> None:
        super().__init__(path)
        entries = checked_entries(path)
        if methods := {entry.compress_type for entry in entries} - _METHODS:
            method = f"compression method {min(methods)}"
            raise OpenSetError(f"{path} uses {method}, which cannot be read; unpack it first")
        names = {entry: _unicode_name(entry) for entry in entries}
        # Not `filename`, in which Windows has taken the second byte of 表 for a backslash.
        raw = {e: e.orig_filename.encode("cp437") for e, name in names.items() if name is None}
        names |= zip(raw, decode_names([*raw.values()], encoding, path), strict=True)
        for entry, name in names.items():
            self.add(str(name), entry)

    def reader(self, parts: Parts) -> Callable[[], bytes]:
        return partial(_read_entry, self.path, self.files[parts], parts)


def _read_entry(path: Path, entry: zipfile.ZipInfo, parts: Parts) -> bytes:
    # A `ZipFile` has one position, which forks share, and on Python 3.12.0 to 3.12.8 threads.
    with path.open("rb") as file:
        try:
            file.seek(entry.header_offset)
            file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), os.SEEK_CUR)
            if entry.compress_type == _DEFLATE64:
                return _inflate64(file, entry)
            return zipfile.ZipExtFile(file, "r", entry).read(entry.file_size)
        except Exception as error:  # each compression method has its own errors
            raise OpenSetError(f"{path} is damaged at {'/'.join(parts)}: {error}") from error


def checked_entries(file: File) -> list[zipfile.ZipInfo]:
    """The entries of a zip that keeps to the limits. Only the zip's directory is read."""
    try:
        with file.open("rb") as content:
            refuse_pointer(file, content.read(len(POINTER)))
            with zipfile.ZipFile(content) as archive:
                entries, packed = archive.infolist(), content.seek(0, os.SEEK_END)
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise OpenSetError(f"{file} is truncated, or is not a zip archive") from error
    check_sizes(file, [entry.file_size for entry in entries], packed)
    if any(entry.flag_bits & _ENCRYPTED for entry in entries):
        raise OpenSetError(f"{file} needs a password; unpack it first")
    return entries


def _unicode_name(entry: zipfile.ZipInfo) -> str | None:
    """None where the archive does not say how the name is encoded."""
    if entry.flag_bits & _UTF8_NAME or entry.orig_filename.isascii():
        return entry.orig_filename
    # The field has a version, and the checksum of the name that it stands for.
    start = b"\1" + struct.pack("<I", zlib.crc32(entry.orig_filename.encode("cp437")))
    extra = entry.extra
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<2H", extra)
        field, extra = extra[4 : 4 + size], extra[4 + size :]
        if kind == _UNICODE_PATH and field.startswith(start):
            return field.removeprefix(start).decode(errors="replace") or None
    return None


def _inflate64(file: IO[bytes], entry: zipfile.ZipInfo) -> bytes:
    from inflate64 import Inflater

    inflater, content = Inflater(), bytearray()
    for start in range(0, entry.compress_size, _CHUNK):
        content += inflater.inflate(file.read(min(_CHUNK, entry.compress_size - start)))
        if len(content) > entry.file_size:
            break
    if len(content) != entry.file_size or zlib.crc32(content) != entry.CRC:
        raise zipfile.BadZipFile("its checksum is wrong")
    return bytes(content)
