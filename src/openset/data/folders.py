"""Walking folders in a stable order, past system files and around link loops."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from openset.data.names import folded, natural_order

_MAX_STEM = 50  # characters; at four bytes each, a name still fits any file system
_SYSTEM_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r"}


def entries(folder: Path) -> list[Path]:
    """What a folder holds, without hidden and system files."""
    unhidden = (entry for entry in folder.iterdir() if not entry.name.startswith("."))
    visible = (entry for entry in unhidden if entry.name.casefold() not in _SYSTEM_NAMES)
    return sorted(visible, key=lambda entry: natural_order(entry.name))


def subfolders(folder: Path) -> list[Path]:
    """The folders directly inside, without links that lead back up."""
    above = _itself_and_above(folder)
    return [entry for entry in entries(folder) if entry.is_dir() and entry.resolve() not in above]


def files_below(folder: Path, avoid: Iterable[Path] = ()) -> Iterator[Path]:
    """Every file at any depth. A folder is entered once, and never one of the resolved `avoid`."""
    visited = _itself_and_above(folder) | set(folder.absolute().parents) | set(avoid)

    def walk(current: Path) -> Iterator[Path]:
        try:
            inside = entries(current)
        except OSError:
            inside = []
            yield current  # reading it fails in turn, so that it is named like any unreadable file
        for entry in inside:
            if not entry.is_dir():
                yield entry
            elif (target := entry.resolve()) not in visited:
                visited.add(target)
                yield from walk(entry)

    return walk(folder)


def _itself_and_above(folder: Path) -> set[Path]:
    target = folder.resolve()
    return {target, *target.parents}


def unique_name(original: Path, taken: set[str]) -> str:
    """A name for a copy that is not among the `taken` ones, to which it is added."""
    # A leading dot would hide the copy from `learn`.
    stem = original.stem.lstrip(".")[:_MAX_STEM] or "image"
    name, number = stem + original.suffix, len(taken)
    while folded(name) in taken:
        number += 1
        name = f"{stem}-{number}{original.suffix}"
    taken.add(folded(name))
    return name
