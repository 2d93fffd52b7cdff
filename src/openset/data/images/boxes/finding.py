"""Finds the annotation files of a data set. The search ends soon in a folder that has none."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from openset.data.archives import File
from openset.data.folders import entries, files_below, subfolders
from openset.data.images.boxes import coco, label_studio, yolo
from openset.data.images.layouts.parts import is_generic
from openset.data.images.layouts.paths import images_below
from openset.data.sheets import text_of
from openset.errors import OpenSetError
from openset.runtime.messages import counted, listing, log

# The folder of pictures beside each usual folder of annotations.
PICTURES_BESIDE = {"labels": "images", "annotations": "JPEGImages"}
_SUFFIXES = (".json", ".xml", ".txt", ".csv")  # where a data set has several, the first counts
_PROBED_FOLDERS, _PROBED_SUBFOLDERS, _PROBED_FILES = 200, 10, 20
_SIGN_OF_BOXES = re.compile(r'"bbox"|"segmentation"|rectanglelabels|polygonlabels')
_XML_ROOT = re.compile(rb"<annotation(s?)[\s>]")
_XML_SHAPE = re.compile(rb"<(bndbox|box |polygon)")
_START = 2048


@dataclass
class Finder:
    encoding: str | None
    # The folder of the pictures. None takes a detector's results too, for any pictures.
    pictures: File | None
    _answers: dict[File, bool] = field(default_factory=dict)

    def is_annotation(self, file: File) -> bool:
        """The probe and the search both ask, and a COCO file may take seconds to parse."""
        if file not in self._answers:
            self._answers[file] = self._shows_boxes(file)
        return self._answers[file]

    def _shows_boxes(self, file: File) -> bool:
        """A file that is damaged counts if it shows what it was, so that reading it says so."""
        with suppress(OpenSetError, OSError):
            if not file.is_file():
                return False
            if (suffix := file.suffix.lower()) == ".xml":
                content = file.read_bytes().replace(b"\0", b"")
                return bool(_XML_ROOT.search(content, 0, _START) and _XML_SHAPE.search(content))
            text = text_of(file, self.encoding) if suffix in _SUFFIXES else ""
            if suffix == ".txt":
                return yolo.is_yolo(text)
            if suffix == ".csv":
                return any(shape in text for shape in label_studio.SHAPES)
            return bool(_SIGN_OF_BOXES.search(text)) and self._holds_boxes(text)
        return False

    def find(self, folder: File, *, everywhere: bool = False) -> list[File]:
        """All the annotation files of one kind."""
        for suffix in _SUFFIXES if everywhere else self._probe(folder):
            files = [file for file in files_below(folder) if file.suffix.lower() == suffix]
            if files := self._with_pictures(self._of_data_set(files, folder)):
                return files
        return []

    def _holds_boxes(self, text: str) -> bool:
        try:
            content = json.loads(text)
        except (ValueError, RecursionError):
            return True
        if text.startswith(coco.START) or (isinstance(content, list) and coco.is_coco(content)):
            return self.pictures is None
        return coco.is_coco(content) or label_studio.is_label_studio(content)

    def _probe(self, root: File) -> Iterator[str]:
        folders, found = [root], set[str]()
        for folder in islice(folders, _PROBED_FOLDERS):
            with suppress(OSError):  # it is reported when its pictures are read
                for suffix in set(_SUFFIXES) - found:
                    if any(
                        map(self.is_annotation, _spread(entries(folder, suffix), _PROBED_FILES))
                    ):
                        found.add(suffix)
                inside = subfolders(folder)
                usual = [one for one in inside if is_generic(one.name)][:_PROBED_SUBFOLDERS]
                folders += dict.fromkeys([*usual, *_spread(inside, _PROBED_SUBFOLDERS)])
        return filter(found.__contains__, _SUFFIXES)

    def _of_data_set(self, files: list[File], root: File) -> list[File]:
        """Without the files that lie beside a data set's own."""

        def folders(file: File) -> set[str]:
            return {name.lower() for name in file.parent.parts[len(root.parts) :]}

        if self.pictures is not None:  # Ultralytics writes its predictions there
            files = [file for file in files if "runs" not in folders(file)]
        files = list(filter(self.is_annotation, files))
        # COCO itself has the same boxes again in its files of key points.
        files = _preferring(
            files, lambda f: f.name.startswith("instances_") and f.suffix == ".json"
        )
        return _preferring(files, lambda file: not folders(file).isdisjoint(PICTURES_BESIDE))

    def _with_pictures(self, files: list[File]) -> list[File]:
        """A file for one picture needs a picture of its name: other text holds numbers too."""
        if self.pictures is None or not files or files[0].suffix.lower() in (".json", ".csv"):
            return files
        kept = dict.fromkeys(f for f in files if f.stem in self._stems or _is_for_all(f))
        if kept and (others := [file.name for file in files if file not in kept]):
            orphans = counted(len(others), "file")
            log.warning("Left out %s of boxes with no picture: %s.", orphans, listing(others, 3))
        return list(kept)

    @cached_property
    def _stems(self) -> set[str]:
        assert self.pictures is not None
        return {file.stem for file in images_below(self.pictures)}


def _is_for_all(file: File) -> bool:
    root = _XML_ROOT.search(file.read_bytes().replace(b"\0", b""), 0, _START)
    return bool(root and root[1])


def _preferring(files: list[File], is_preferred: Callable[[File], bool]) -> list[File]:
    return list(filter(is_preferred, files)) or files


def _spread(files: Sequence[File], most: int) -> Sequence[File]:
    return files[:: 1 + len(files) // most]
