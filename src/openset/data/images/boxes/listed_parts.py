"""The parts of a detection data set, where lists or YOLO's YAML file give them."""

import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from openset.data.archives import File
from openset.data.folders import entries, subfolders
from openset.data.images.layouts.parts import PartName, parts_among
from openset.data.sheets import text_of

_MOST_FOLDERS = 60
_MENTIONS_PART = re.compile("train|val|test", re.IGNORECASE)


class ListedParts:
    def __init__(self, root: File, declared: Mapping[str, PartName], encoding: str | None) -> None:
        """`declared` are the folders and lists of pictures that a YAML file names."""
        self._folders = {f"/{_plain(path)}/": part for path, part in declared.items()}
        lists = [(root / _plain(p), part) for p, part in declared.items() if p.endswith(".txt")]
        # Folders of parts may use the same names, and then say more than the usual lists do.
        if not lists and len({*parts_among(f.name for f in _two_deep(root)).values()}) < 2:
            lists = sorted(_usual_lists(root), key=lambda one: one[0].stem.lower() != "trainval")
        self._names: dict[str, PartName] = {}
        for file, part in (one for one in lists if one[0].is_file()):
            for line in map(str.strip, text_of(file, encoding).splitlines()):
                path = PurePosixPath(line.replace("\\", "/"))
                self._names[path.name] = self._names[path.stem] = part

    def part_of(self, picture: str) -> PartName | None:
        folder = max((one for one in self._folders if one in f"/{picture}"), key=len, default="")
        return self._names.get(picture.rpartition("/")[2]) or self._folders.get(folder)


def _plain(path: str) -> str:
    return "/".join(name for name in re.split(r"[/\\]", path) if name not in ("", ".", ".."))


def _usual_lists(root: File) -> Iterator[tuple[File, PartName]]:
    """Such as `train.txt`, `autosplit_val.txt` or `ImageSets/Main/test.txt`."""
    folders = [root, *subfolders(root)[:_MOST_FOLDERS]]
    for folder in (*folders, *(one / "ImageSets" / "Main" for one in folders)):
        if folder.is_dir() and folder.name.lower() != "labels":
            files = {f.stem: f for f in entries(folder, ".txt") if _MENTIONS_PART.search(f.stem)}
            yield from ((files[stem], part) for stem, part in parts_among(files).items())


def _two_deep(root: File) -> Iterator[File]:
    for folder in subfolders(root)[:_MOST_FOLDERS]:
        yield from (folder, *subfolders(folder))
