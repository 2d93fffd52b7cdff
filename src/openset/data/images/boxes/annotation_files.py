"""Finds the annotation files of a data set, and reads each in its format."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import PurePosixPath
from xml.etree import ElementTree

from openset.data.archives import File
from openset.data.folders import entries, files_below, subfolders
from openset.data.images.boxes import coco, label_studio, voc, yolo
from openset.data.images.boxes.annotation import Annotation
from openset.data.images.layouts.parts import PartName, part_in, parts_among
from openset.data.sheets import open_sheet, text_of
from openset.errors import OpenSetError

SUFFIXES = (".json", ".xml", ".txt", ".csv")
YAML = (".yaml", ".yml")
# So many folders, and files of one suffix in each, are looked at for a first annotation.
_PROBED_FOLDERS, _PROBED_FILES = 60, 20
# The folder of pictures beside each usual folder of annotations.
_PICTURES = {"labels": "images", "annotations": "JPEGImages"}
_SIGN_OF_BOXES = re.compile(r'"bbox"|"segmentation"|rectanglelabels|polygonlabels')
_XML_ROOT = re.compile(rb"<annotations?[\s>]")
_START = 2048


@dataclass
class AnnotationReader:
    root: File
    encoding: str | None
    takes_results: bool  # a detector's or our own, which may lie in a folder and are not its labels

    def is_annotation(self, file: File) -> bool:
        """A file that is damaged counts if it shows what it was, so that reading it says so."""
        with suppress(OpenSetError, OSError):
            if (suffix := file.suffix.lower()) == ".xml":
                content = file.read_bytes().replace(b"\0", b"")
                shapes = b"<bndbox", b"<box ", b"<polygon"
                return bool(_XML_ROOT.search(content, 0, _START)) and any(
                    map(content.count, shapes)
                )
            text = text_of(file, self.encoding) if suffix in SUFFIXES else ""
            if suffix == ".txt":
                return yolo.is_yolo(text)
            if suffix == ".csv":
                return any(shape in text for shape in label_studio.SHAPES)
            if _SIGN_OF_BOXES.search(text):
                with suppress(ValueError, RecursionError):
                    content = json.loads(text)
                    is_list = isinstance(content, list) and coco.is_coco(content)
                    if is_list or text.startswith(coco.START):
                        return self.takes_results
                    return coco.is_coco(content) or label_studio.is_label_studio(content)
                return True
        return False

    def find(self, folder: File) -> list[File]:
        """All annotation files of one kind. The search ends soon in a folder that has none."""
        folders, found = [folder], []
        for one in islice(folders, _PROBED_FOLDERS):
            with suppress(OSError):  # it is reported when its pictures are read
                files = [file for file in entries(one, SUFFIXES) if file.is_file()]
                for suffix in SUFFIXES:
                    alike = [file for file in files if file.suffix.lower() == suffix]
                    probed = alike[:: 1 + len(alike) // _PROBED_FILES]
                    found += [suffix] * (
                        suffix not in found and any(map(self.is_annotation, probed))
                    )
                if not found:
                    folders += sorted(
                        subfolders(one), key=lambda f: f.name.lower() not in _PICTURES
                    )
        if not found:
            return []
        suffix = min(found, key=SUFFIXES.index)
        files = [
            f for f in files_below(folder) if f.suffix.lower() == suffix and self.is_annotation(f)
        ]
        # COCO itself has the same boxes again in its files of key points.
        return [
            file for file in files if file.name.startswith("instances_") and suffix == ".json"
        ] or files

    def read(self, files: Sequence[File]) -> dict[File, list[Annotation]]:
        has_yolo = any(file.suffix.lower() == ".txt" for file in files)
        legend = yolo.read_legend(self._legends(files[0]) if has_yolo else (), self.encoding)
        annotations = {file: self._read_file(file, legend) for file in files}
        part_of = self._listed_parts() if has_yolo or files[0].suffix.lower() == ".xml" else {}
        for file, own in annotations.items():
            folders = file.parent.parts[len(self.root.parts) :]
            names = [file.stem] if file.suffix.lower() == ".json" else []
            part = next(filter(None, map(part_in, [*names, *reversed(folders)])), None)
            for one in own:
                one.part = one.part or part_of.get(PurePosixPath(one.picture).name) or part
        return annotations

    def _read_file(self, file: File, legend: yolo.Legend) -> list[Annotation]:
        origin, suffix = str(file), file.suffix.lower()
        with _well_formed(file):
            if suffix == ".txt":
                text = text_of(file, self.encoding)
                return [yolo.read_yolo(text, self._picture_beside(file), legend, origin)]
            if suffix == ".xml":
                if "<!ENTITY" in (text := text_of(file, self.encoding)):
                    raise OpenSetError(f"{file} defines XML entities, which no annotation needs")
                if (root := ElementTree.fromstring(text.lstrip())).tag == "annotations":
                    return voc.read_cvat(root, origin)
                return [voc.read_voc(root, self._picture_beside(file))]
            if suffix == ".csv":
                sheet = open_sheet(file, [], ["image", "label"], self.encoding)
                content = [
                    dict(zip(sheet.columns, cells, strict=True)) for _, cells in sheet.rows()
                ]
            else:
                content = json.loads(text_of(file, self.encoding))
            if coco.is_coco(content):
                return coco.read_coco(content, origin)
            return label_studio.read_label_studio(content, origin)

    def _picture_beside(self, file: File) -> str:
        """Such a file has its picture's name. The name inside it is often one from before."""
        folders = (_PICTURES.get(n.lower(), n) for n in file.parent.parts[len(self.root.parts) :])
        return "/".join([*folders, file.stem])

    def _legends(self, label_file: File) -> Iterator[File]:
        for folder in [*label_file.parents][: len(label_file.parts) - len(self.root.parts)][::-1]:
            files = entries(folder, (*YAML, *yolo.NAME_FILES))
            yield from sorted(
                (f for f in files if f.suffix.lower() in YAML or f.name.lower() in yolo.NAME_FILES),
                key=lambda file: file.stem != "data",
            )

    def _listed_parts(self) -> dict[str, PartName]:
        """The part of each picture that a file such as `ImageSets/Main/train.txt` lists."""
        folders = [self.root, *(f for f in subfolders(self.root) if f.name != "ImageSets")][
            :_PROBED_FOLDERS
        ]
        folders += [folder / "ImageSets" / "Main" for folder in folders]
        lists = [
            (file, part)
            for folder in filter(lambda one: one.is_dir(), folders)
            for file in entries(folder, ".txt")
            if (part := parts_among([file.stem]).get(file.stem))
        ]
        part_of: dict[str, PartName] = {}
        for file, part in sorted(lists, key=lambda one: one[0].stem.lower() != "trainval"):
            for line in map(str.strip, text_of(file, self.encoding).splitlines()):
                name = line.replace("\\", "/").rpartition("/")[2]
                part_of[name] = part_of[os.path.splitext(name)[0]] = part  # noqa: PTH122
        # Folders of parts may use the same names, and then say more than the lists do.
        has_folders = len({*parts_among(f.name for f in _two_deep(self.root)).values()}) > 1
        return {} if has_folders else part_of


def _two_deep(root: File) -> Iterator[File]:
    for folder in subfolders(root)[:_PROBED_FOLDERS]:
        yield from (folder, *subfolders(folder))


@contextmanager
def _well_formed(file: File) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise OpenSetError(f"{file} cannot be read as boxes: an entry lacks {error}") from None
    except (ValueError, TypeError, AttributeError, RecursionError, ElementTree.ParseError) as error:
        raise OpenSetError(f"{file} cannot be read as boxes: {error}") from None
