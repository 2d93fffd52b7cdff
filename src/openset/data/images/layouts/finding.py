"""Finds the file that a list's cell names: a path, a bare name, an id, or an upload's address."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from openset.data.archives import ARCHIVE_SUFFIXES, File, locate
from openset.data.folders import files_below
from openset.data.images.layouts.parts import Kind, part_named
from openset.data.names import as_whole, folded
from openset.data.sheets import JSON_SUFFIXES, TABLE_SUFFIXES
from openset.errors import OpenSetError
from openset.runtime.messages import listing

# A picture may have any name, so it is the others that are listed.
_NO_PICTURES = {*TABLE_SUFFIXES, *JSON_SUFFIXES, ".xml", ".md", ".yaml", ".yml", ".html", ".pdf"}
_NO_PICTURES |= {".py", ".ipynb", ".log", ".ckpt", ".onnx", ".pt", ".pth", ".safetensors", ".mat"}
_NO_PICTURES |= {*ARCHIVE_SUFFIXES, ".gz", ".bz2", ".xz", ".7z", ".arrow", ".npy", ".h5", ".cache"}
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts it before a file's own name
_INTO_ARCHIVE = re.compile("|".join(map(re.escape, ARCHIVE_SUFFIXES)), re.IGNORECASE)
_MAX_PATH = 4096


def could_be_picture(file: File) -> bool:
    return file.suffix.lower() not in _NO_PICTURES


class Finder:
    """Looks in one folder. Unless it may `search`, a cell must be a path from there."""

    def __init__(self, folder: File, encoding: str | None = None, *, search: bool = True) -> None:
        self.folder, self._encoding, self._search = folder, encoding, search

    def as_path(self, cell: str) -> File:
        file = self.folder / cell.replace("\\", "/")
        if isinstance(file, Path) and _INTO_ARCHIVE.search(cell):
            return locate(file, self._encoding)
        return file

    def is_path(self, cell: str) -> bool:
        with suppress(OSError, ValueError):  # any text may be tried
            return could_be_picture(file := self.as_path(cell)) and file.is_file()
        return False

    def candidates(self, cell: str) -> dict[File, File]:
        """The files that the cell could name, each with the folder that the name starts from."""
        if not self._search or len(cell) > _MAX_PATH:
            return {}
        address = cell.replace("\\", "/")
        if "://" in address or address.startswith("/data/"):
            address = unquote(address.partition("?d=")[2] or address.partition("?")[0])
        *folders, name = address.split("/")
        names = [name, _UPLOAD_PREFIX.sub("", name)]
        names += [PurePosixPath(one).stem for one in names if "." in one]  # since converted
        keys = [f"{_key(folder)}/{_key(one)}" for one in names for folder in folders[-1:]]
        files = next(filter(None, map(self._by_name.get, [*keys, *map(_key, names)])), [])
        exact = [file for file in files if name in (file.name, file.stem)]
        is_upload = not exact and names[1] != name
        files = exact or (is_upload and self._by_upload_name.get(names[1])) or files

        def start(file: File) -> tuple[int, File]:
            shared, parent = 0, file.parent
            while shared < len(folders) and _key(parent.name) == _key(folders[-1 - shared]):
                shared, parent = shared + 1, parent.parent
            return shared, parent

        starts = {file: start(file) for file in files}
        longest = max((shared for shared, _ in starts.values()), default=0)
        return {file: parent for file, (shared, parent) in starts.items() if shared == longest}

    def find_all(self, cells: Sequence[str], labels: Sequence[str], part: Kind) -> list[File]:
        """A file that is not found keeps the cell as its path, and so is named as unreadable."""
        found = [self.candidates(cell) for cell in cells]
        for row, label in enumerate(labels):
            if len(found[row]) > 1:  # class folders may use the same names
                own = {f: s for f, s in found[row].items() if _key(f.parent.name) == _key(label)}
                found[row] = own or found[row]
        coverage = Counter(start for files in found for start in set(files.values()))
        rivals = {start for files in found if len(files) > 1 for start in files.values()}
        # Where parts use the same ids, one that is missing must not be taken from another part.
        ours = {start for start in coverage if part in self.parts_above(start)}
        if 2 * sum(coverage[start] for start in ours) >= len(cells) or ours & rivals:
            found = [{f: s for f, s in files.items() if s in ours} for files in found]

        chosen = []
        for cell, files in zip(cells, found, strict=True):
            most = max((coverage[start] for start in files.values()), default=0)
            best = [file for file, start in files.items() if coverage[start] == most]
            if len(best) > 1:
                raise OpenSetError(
                    f"{cell!r} could be any of {listing(best, 4)}; "
                    "name the folder that holds the images with --images FOLDER, or write the "
                    "file's own path in the list"
                )
            chosen.append(best[0] if best else self.as_path(cell))
        return chosen

    def parts_above(self, file: File) -> list[Kind]:
        """The parts that it, and the folders between it and this one, are named after."""
        names = (file.parts if self.folder in (file, *file.parents) else ())[
            len(self.folder.parts) :
        ]
        return [named[0] for name in names if (named := part_named(name))]

    @cached_property
    def _by_name(self) -> dict[str, list[File]]:
        index = defaultdict(list)
        for file in filter(could_be_picture, files_below(self.folder)):
            for key in {_key(file.name), _key(file.stem)}:
                index[key].append(file)
                index[f"{_key(file.parent.name)}/{key}"].append(file)
        return index

    @cached_property
    def _by_upload_name(self) -> dict[str, list[File]]:
        """Label Studio keeps only letters, digits, `-`, `_` and `.`: not even a loose accent."""
        index = defaultdict(list)
        for file in filter(could_be_picture, files_below(self.folder)):
            spellings = (unicodedata.normalize(form, file.name) for form in ("NFC", "NFD"))
            for key in {re.sub(r"[^-\w.]", "", one.strip().replace(" ", "_")) for one in spellings}:
                index[key].append(file)
        return index


def _key(name: str) -> str:
    """What is left of a name once a spreadsheet or an upload has had it."""
    name = re.sub(r"[()\[\],']", "", as_whole(folded(name))).replace(" ", "_")
    return name.lstrip("0") or "0" if name.isdecimal() else name
