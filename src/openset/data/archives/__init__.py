"""Zip and tar archives, read as if they were folders."""

from functools import lru_cache
from pathlib import Path
from weakref import WeakValueDictionary

from openset.data.archives.members import TAR_SUFFIXES, Archive, File, Member
from openset.data.archives.tars import TarArchive
from openset.data.archives.zips import ZipArchive
from openset.runtime.files import StrPath

__all__ = ["ARCHIVE_SUFFIXES", "File", "Member", "archive_of", "locate", "on_disk"]

ARCHIVE_SUFFIXES = (".zip", *TAR_SUFFIXES)
_IN_USE: WeakValueDictionary[object, Archive] = WeakValueDictionary()


def locate(given: StrPath, encoding: str | None = None) -> File:
    """The file or folder at a path, which may lead into an archive, as `data.zip/test` does."""
    if not (outer := archive_of(path := Path(given))):
        return path
    status = outer.stat()
    archive = _opened(outer, encoding, (status.st_ino, status.st_mtime_ns, status.st_size))
    return Member(archive, path.relative_to(outer).parts)


def archive_of(path: Path) -> Path | None:
    """The archive that the path names or leads into."""
    named = (one for one in (path, *path.parents) if one.name.lower().endswith(ARCHIVE_SUFFIXES))
    return next(filter(Path.is_file, named), None)


def on_disk(file: File) -> Path:
    return file.archive.path if isinstance(file, Member) else file


@lru_cache(maxsize=2)
def _opened(path: Path, encoding: str | None, version: tuple[int, ...]) -> Archive:
    """An archive in use is opened only once, even if a list's rows alternate between many."""
    if not (archive := _IN_USE.get(key := (path, encoding, version))):
        kind = ZipArchive if path.name.lower().endswith(".zip") else TarArchive
        archive = _IN_USE[key] = kind(path, encoding)
    return archive
