"""Walks folders in a stable order, and skips system files and loops of links."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import groupby
from os.path import isdir
from pathlib import Path, PurePath
from typing import NamedTuple

from openset.data.archives import File, Member
from openset.data.names import folded, in_order
from openset.data.sample import Sample
from openset.errors import OpenSetError

MAX_DEPTH = 100
_MAX_STEM = 50  # characters; at four bytes each, a name still fits any file system
_SYSTEM_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r"}
_HIDDEN = (".", "~$")  # the second marks Office's lock files


class _Listing(NamedTuple):
    names: list[str]  # in order, and without those of hidden and system files
    folders: set[str]  # the names of the subfolders


_listings: ContextVar[dict[File, _Listing] | None] = ContextVar("listings", default=None)


@contextmanager
def listing_once() -> Iterator[None]:
    """Within it, each folder is read from the disk once, however many rules look at it."""
    outer = _listings.get()
    token = _listings.set({} if outer is None else outer)
    try:
        yield
    finally:
        _listings.reset(token)


def is_system_file(name: str) -> bool:
    """Whether a file manager made the file unasked. Other hidden files may be the user's."""
    return name.casefold() in (*_SYSTEM_NAMES, ".ds_store", ".directory") or name.startswith("._")


def entries(folder: File, endings: str | tuple[str, ...] = "") -> list[File]:
    """What a folder holds, without hidden and system files. `endings` are in lower case."""
    return [folder / name for name in _listing(folder).names if name.lower().endswith(endings)]


def subfolders(folder: File) -> list[File]:
    """The folders directly inside, without links that lead back up."""
    inside = [folder / name for name in in_order(_listing(folder).folders)]
    above = _itself_and_above(folder) if inside else set()
    return [entry for entry in inside if entry.resolve() not in above]


def files_below(folder: File, avoid: Iterable[File] = ()) -> Iterator[File]:
    """Every file at any depth. No folder is entered twice, nor any of the resolved `avoid`."""
    return (parent / name for parent, names in _walk(folder, avoid) for name in names)


def samples_below(folder: File, label: str = "", avoid: Iterable[File] = ()) -> Iterator[Sample]:
    """A sample for each of the `files_below`.

    The source of a file on disk is its path as text, since a `Path` triples the time and memory.
    """
    for parent, names in _walk(folder, avoid):
        start = str(parent / "_")[:-1]
        for name in names:
            path = start + name
            yield Sample(path, parent / name if isinstance(parent, Member) else path, label)


def as_file(source: File | str) -> File:
    return Path(source) if isinstance(source, str) else source


def _walk(folder: File, avoid: Iterable[File]) -> Iterator[tuple[File, Iterable[str]]]:
    """Each run of files that lie side by side: their folder, and their names."""
    visited = _itself_and_above(folder) | set(folder.absolute().parents) | set(avoid)

    def walk(current: File, depth: int) -> Iterator[tuple[File, Iterable[str]]]:
        if depth > MAX_DEPTH:
            raise OpenSetError(f"{folder} has folders nested over the limit of {MAX_DEPTH} deep")
        try:
            inside = _listing(current)
        except OSError:
            # Reading it fails too, and so it is reported like any unreadable file.
            yield current.parent, [current.name]
            return
        for are_folders, names in groupby(inside.names, inside.folders.__contains__):
            if not are_folders:
                yield current, names
                continue
            for entry in (current / name for name in names):
                if (target := entry.resolve()) not in visited:
                    visited.add(target)
                    yield from walk(entry, depth + 1)

    return walk(folder, 0)


def _listing(folder: File) -> _Listing:
    known = _listings.get()
    if known and folder in known:
        return known[folder]
    if isinstance(folder, Member):
        is_folder = {entry.name: entry.is_dir() for entry in folder.iterdir()}
    else:
        with os.scandir(folder) as found:  # it tells a folder from a file without a call of `stat`
            is_folder = {e.name: isdir(e) if e.is_symlink() else e.is_dir() for e in found}  # noqa: PTH112
    unhidden = (name for name in is_folder if not name.startswith(_HIDDEN))
    names = in_order(name for name in unhidden if name.casefold() not in _SYSTEM_NAMES)
    listing = _Listing(names, set(filter(is_folder.get, names)))
    if known is not None:
        known[folder] = listing
    return listing


def _itself_and_above(folder: File) -> set[File]:
    target = folder.resolve()
    return {target, *target.parents}


def unique_name(original: str, taken: set[str]) -> str:
    """A file name for a copy that is not yet in `taken`. The name is added to `taken`."""
    # A leading dot would hide the copy from `learn`.
    stem = PurePath(original).stem.lstrip(".~")[:_MAX_STEM] or "image"
    suffix = PurePath(original).suffix
    name, number = stem + suffix, len(taken)
    while folded(name) in taken:
        number += 1
        name = f"{stem}-{number}{suffix}"
    taken.add(folded(name))
    return name
