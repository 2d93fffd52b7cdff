"""Resolves a cell of an image list to a file. The cell holds a path, a name, an ID or a URL."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from os.path import splitext
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from openset.data.archives import ARCHIVE_SUFFIXES, File, locate
from openset.data.folders import files_below
from openset.data.images.layouts.parts import PartName, part_in
from openset.data.names import as_whole, folded
from openset.data.sheets import JSON_SUFFIXES, TABLE_SUFFIXES
from openset.data.sources import Data
from openset.errors import OpenSetError
from openset.runtime.messages import listing

# An image may have any suffix, so this lists the suffixes of other files.
_NO_IMAGES = {*TABLE_SUFFIXES, *JSON_SUFFIXES, ".xml", ".md", ".yaml", ".yml", ".html", ".pdf"}
_NO_IMAGES |= {".py", ".ipynb", ".log", ".ckpt", ".onnx", ".pt", ".pth", ".safetensors", ".mat"}
_NO_IMAGES |= {*ARCHIVE_SUFFIXES, ".gz", ".bz2", ".xz", ".7z", ".arrow", ".npy", ".h5", ".cache"}
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts it before a file's own name
_INTO_ARCHIVE = re.compile("|".join(map(re.escape, ARCHIVE_SUFFIXES)), re.IGNORECASE)
_DROPPED = re.compile(r"[()\[\],']")
_MAX_PATH = 4096


def could_be_image(file: File | str) -> bool:
    return (splitext(file)[1] if isinstance(file, str) else file.suffix).lower() not in _NO_IMAGES  # noqa: PTH122


def images_below(folder: File, avoid: Collection[File] = ()) -> Iterator[File]:
    return filter(could_be_image, files_below(folder, avoid))


class PathResolver:
    """Finds files below one folder. Without `search`, a cell must be a path from that folder."""

    def __init__(
        self,
        folder: File,
        encoding: str | None = None,
        *,
        search: bool = True,
        among: Sequence[File] | None = None,
    ) -> None:
        """A search is `among` those files, or else in the folder."""
        self.folder, self._encoding, self._search, self._among = folder, encoding, search, among

    def as_path(self, cell: str) -> File:
        file = self.folder / cell.replace("\\", "/")
        if isinstance(file, Path) and _INTO_ARCHIVE.search(cell):
            return locate(file, self._encoding)
        return file

    def is_path(self, cell: str) -> bool:
        with suppress(OSError, ValueError):  # the cell may hold any text
            return could_be_image(file := self.as_path(cell)) and file.is_file()
        return False

    def could_name_file(self, cell: str) -> bool:
        return self.is_path(cell) or bool(not cell.isdecimal() and self.candidates(cell))

    def candidates(self, cell: str) -> dict[File, File]:
        """The files that the cell could name, each with the folder that the name starts from."""
        if not self._search or len(cell) > _MAX_PATH:
            return {}
        address = cell.replace("\\", "/")
        if "://" in address or address.startswith("/data/"):
            address = unquote(address.partition("?d=")[2] or address.partition("?")[0])
        *folders, name = address.split("/")
        names = [name, _UPLOAD_PREFIX.sub("", name)]
        names += [PurePosixPath(one).stem for one in names if "." in one]  # converted since then
        keys = [
            f"{_normalised(folder)}/{_normalised(one)}" for one in names for folder in folders[-1:]
        ]
        files = next(filter(None, map(self._by_name.get, [*keys, *map(_normalised, names)])), [])
        exact = [file for file in files if name in (file.name, file.stem)]
        is_upload = not exact and names[1] != name
        files = exact or (is_upload and self._by_upload_name.get(names[1])) or files

        def start(file: File) -> tuple[int, File]:
            shared, parent = 0, file.parent
            while shared < len(folders) and _normalised(parent.name) == _normalised(
                folders[-1 - shared]
            ):
                shared, parent = shared + 1, parent.parent
            return shared, parent

        starts = {file: start(file) for file in files}
        longest = max((shared for shared, _ in starts.values()), default=0)
        return {file: parent for file, (shared, parent) in starts.items() if shared == longest}

    def find_all(self, cells: Sequence[str], labels: Sequence[str], part: PartName) -> list[File]:
        """The file of each cell. A cell with no file stays a path, to be reported as unreadable."""
        found = [self.candidates(cell) for cell in cells]
        for row, label in enumerate(labels):
            if len(found[row]) > 1:  # class folders may use the same names
                own = {
                    f: s
                    for f, s in found[row].items()
                    if _normalised(f.parent.name) == _normalised(label)
                }
                found[row] = own or found[row]
        coverage = Counter(start for files in found for start in set(files.values()))
        rivals = {start for files in found if len(files) > 1 for start in files.values()}
        # Where parts use the same IDs, a missing file must not be taken from another part.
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

    def parts_above(self, file: File) -> list[PartName]:
        """The parts that are named in the file's path, from the resolver's folder downwards."""
        if self.folder not in (file, *file.parents):
            return []
        return list(filter(None, map(part_in, file.parts[len(self.folder.parts) :])))

    def _files(self) -> Iterable[File]:
        return images_below(self.folder) if self._among is None else self._among

    @cached_property
    def _by_name(self) -> dict[str, list[File]]:
        index = defaultdict(list)
        for parent, files in groupby(self._files(), lambda file: file.parent.name):
            folder = _normalised(parent)
            for file in files:
                for key in {_normalised(file.name), _normalised(file.stem)}:
                    index[key].append(file)
                    index[f"{folder}/{key}"].append(file)
        return index

    @cached_property
    def _by_upload_name(self) -> dict[str, list[File]]:
        """The files by the names that Label Studio gives them: only letters, digits and `-_.`."""
        index = defaultdict(list)
        for file in self._files():
            spellings = (unicodedata.normalize(form, file.name) for form in ("NFC", "NFD"))
            for key in {re.sub(r"[^-\w.]", "", one.strip().replace(" ", "_")) for one in spellings}:
                index[key].append(file)
        return index


def resolver_for(folder: File, data: Data, *, search: bool = True) -> PathResolver:
    """A resolver for the folder that `--images` names, or else for this folder."""
    if data.images is None:
        return PathResolver(folder, data.encoding, search=search)
    if not (images := locate(data.images, data.encoding)).is_dir():
        raise OpenSetError(f"there is no folder {data.images}")
    return PathResolver(images, data.encoding)


def _normalised(name: str) -> str:
    """The name without the details that a spreadsheet or an upload may change."""
    name = _DROPPED.sub("", as_whole(folded(name))).replace(" ", "_")
    return name.lstrip("0") or "0" if name.isdecimal() else name
