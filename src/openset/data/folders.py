"""Walks folders in a stable order, and skips system files and loops of links."""

from collections.abc import Iterable, Iterator
from pathlib import PurePath

from openset.data.archives import File
from openset.data.names import folded, natural_order
from openset.errors import OpenSetError

MAX_DEPTH = 100
_MAX_STEM = 50  # characters; at four bytes each, a name still fits any file system
_SYSTEM_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r"}
_HIDDEN = (".", "~$")  # the second marks Office's lock files


def is_system_file(name: str) -> bool:
    """Whether a file manager made the file unasked. Other hidden files may be the user's."""
    return name.casefold() in (*_SYSTEM_NAMES, ".ds_store", ".directory") or name.startswith("._")


def entries(folder: File) -> list[File]:
    """What a folder holds, without hidden and system files."""
    unhidden = (entry for entry in folder.iterdir() if not entry.name.startswith(_HIDDEN))
    visible = (entry for entry in unhidden if entry.name.casefold() not in _SYSTEM_NAMES)
    return sorted(visible, key=lambda entry: natural_order(entry.name))


def subfolders(folder: File) -> list[File]:
    """The folders directly inside, without links that lead back up."""
    above = _itself_and_above(folder)
    return [entry for entry in entries(folder) if entry.is_dir() and entry.resolve() not in above]


def files_below(folder: File, avoid: Iterable[File] = ()) -> Iterator[File]:
    """Every file at any depth. No folder is entered twice, nor any of the resolved `avoid`."""
    visited = _itself_and_above(folder) | set(folder.absolute().parents) | set(avoid)

    def walk(current: File, depth: int) -> Iterator[File]:
        if depth > MAX_DEPTH:
            raise OpenSetError(f"{folder} has folders nested over the limit of {MAX_DEPTH} deep")
        try:
            inside = entries(current)
        except OSError:
            inside = []
            yield current  # reading it fails too, and so it is reported like any unreadable file
        for entry in inside:
            if not entry.is_dir():
                yield entry
            elif (target := entry.resolve()) not in visited:
                visited.add(target)
                yield from walk(entry, depth + 1)

    return walk(folder, 0)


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
