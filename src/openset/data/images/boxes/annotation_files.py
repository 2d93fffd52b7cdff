"""Reads each annotation file in its format."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from xml.etree import ElementTree

from openset.data.archives import File
from openset.data.folders import entries
from openset.data.images.boxes import coco, label_studio, voc, yolo
from openset.data.images.boxes.annotation import Annotation
from openset.data.images.boxes.finding import PICTURES_BESIDE
from openset.data.images.boxes.listed_parts import ListedParts
from openset.data.images.layouts.parts import is_generic, part_in
from openset.data.sheets import open_sheet, text_of
from openset.errors import OpenSetError

YAML = (".yaml", ".yml")


@dataclass
class AnnotationReader:
    root: File
    encoding: str | None
    legend_file: File | None = None  # the YAML file that the user named

    def read(self, files: Sequence[File]) -> dict[File, list[Annotation]]:
        """The files are of one kind."""
        suffix, legend_of = files[0].suffix.lower(), cache(self._legend_of)
        legends = [legend_of(f.parent) if suffix == ".txt" else yolo.NO_LEGEND for f in files]
        annotations = dict(zip(files, map(self._read_file, files, legends), strict=True))
        listed = None
        if suffix in (".txt", ".xml"):
            listed = ListedParts(self.root, legends[0].parts, self.encoding)
        for file, own in annotations.items():
            folders = file.parent.parts[len(self.root.parts) :]
            names = [file.stem] if suffix == ".json" else []
            part = next(filter(None, map(part_in, [*names, *reversed(folders)])), None)
            for one in own:
                one.part = one.part or (listed.part_of(one.picture) if listed else None) or part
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
        folders = (
            PICTURES_BESIDE.get(n.lower(), n) for n in file.parent.parts[len(self.root.parts) :]
        )
        return "/".join([*folders, file.stem])

    def _legend_of(self, labels: File) -> yolo.Legend:
        """The nearest one. It lies above DATA where that is one part of a data set."""
        if self.legend_file:
            return yolo.read_legend([self.legend_file], self.encoding)
        for folder in (labels, *labels.parents):
            files = entries(folder, (*YAML, *yolo.NAME_FILES))
            files = [
                f for f in files if f.suffix.lower() in YAML or f.name.lower() in yolo.NAME_FILES
            ]
            usual = [file for file in files if file.stem in ("data", "dataset")]
            if (legend := yolo.read_legend(usual or files, self.encoding)).names:
                return legend
            if self.root not in folder.parents and not is_generic(folder.name):
                break
        return yolo.NO_LEGEND


@contextmanager
def _well_formed(file: File) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise OpenSetError(f"{file} cannot be read as boxes: an entry lacks {error}") from None
    except (ValueError, TypeError, AttributeError, RecursionError, ElementTree.ParseError) as error:
        raise OpenSetError(f"{file} cannot be read as boxes: {error}") from None
