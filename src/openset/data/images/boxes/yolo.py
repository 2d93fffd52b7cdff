"""YOLO's text files: a line for each box or polygon, in shares of the upright picture."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from openset.data.archives import File
from openset.data.images.boxes.annotation import MAX_SHARE, Annotation, Mark, around, from_centre
from openset.data.images.layouts.parts import PartName
from openset.data.names import as_text
from openset.data.sheets import text_of
from openset.errors import OpenSetError
from openset.runtime.messages import listing, shortened

NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")
_PARTS: dict[str, PartName] = {"train": "training", "val": "validation", "test": "test"}
_NUMBER = r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?"
_LINE = re.compile(rf"\s*\d+(\.0*)?(\s+{_NUMBER}){{4,}}\s*", re.IGNORECASE)


class Legend(NamedTuple):
    """What the data set says beside the label files."""

    names: dict[int, str]
    parts: dict[str, PartName]  # by the folders and lists of pictures
    origin: str = ""
    has_keypoints: bool = False  # they follow the box, and would look like a polygon


NO_LEGEND = Legend({}, {})


def is_yolo(text: str) -> bool:
    return bool(_LINE.fullmatch(text.strip().partition("\n")[0]))


def read_legend(files: Iterable[File], encoding: str | None) -> Legend:
    """From those of the files that name the classes, which must agree."""
    legends = [one for one in (_legend_in(file, encoding) for file in files) if one.names]
    if any(one.names != legends[0].names for one in legends):
        raise OpenSetError(
            f"{listing(one.origin for one in legends)} name different classes; give the YAML file "
            "that you mean in place of the folder, or remove the others"
        )
    return max(legends, key=lambda one: len(one.parts), default=NO_LEGEND)


def _legend_in(file: File, encoding: str | None) -> Legend:
    import yaml

    if file.name.lower() in NAME_FILES:
        lines = text_of(file, encoding).strip().splitlines()
        return Legend(dict(enumerate(map(str.strip, lines))), {}, str(file))
    try:
        # Every value stays text, so that a class called `no` or `007` keeps its name.
        content = yaml.load(text_of(file, encoding), yaml.BaseLoader)
        if not (isinstance(content, dict) and isinstance(content.get("names"), list | dict)):
            return NO_LEGEND
        names = content["names"]
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        numbered = {int(number): as_text(name) for number, name in pairs}
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise OpenSetError(f"{file} cannot be read: {error}") from None
    parts: dict[str, PartName] = {}
    for key, part in _PARTS.items():  # a place that serves twice, as `images` may, is for training
        places = content.get(key) or []
        for place in places if isinstance(places, list) else [places]:
            parts.setdefault(str(place), part)
    return Legend(numbered, parts, str(file), "kpt_shape" in content)


def read_yolo(text: str, picture: str, legend: Legend, origin: str) -> Annotation:
    marks = []
    for number, line in enumerate(text.splitlines(), start=1):
        if line.strip():
            marks.append(_mark(line, legend, f"{origin}, line {number}"))
    return Annotation(picture, marks, in_shares=True)


def _mark(line: str, legend: Legend, where: str) -> Mark:
    if not _LINE.fullmatch(line):
        raise OpenSetError(f"{where}: {shortened(repr(line))} is not a class's number and a box")
    kind, *values = map(float, line.split())
    if legend.names and kind not in legend.names:
        raise OpenSetError(f"{where}: {legend.origin} names no class {kind:g}")
    values = values[:4] if legend.has_keypoints else values
    if (
        len(values) == 6
        and line.split()[-1].isdecimal()
        and "." in line.split()[-2]
        and values[-1] > 1
    ):
        values.pop()  # a tracker's number, after the score
    score = values.pop() if len(values) % 2 else None
    if MAX_SHARE < max(values) <= 2 and len(values) > 4:
        raise OpenSetError(f"{where}: key points need a YAML file that has their `kpt_shape`")
    if max(values) > 2 * MAX_SHARE:
        raise OpenSetError(
            f"{where}: the box is in pixels, so its form is not known. YOLO gives the centre, the "
            "width and the height as shares of the picture"
        )
    box = from_centre(*values) if len(values) == 4 else around(values)
    return Mark(box, legend.names.get(int(kind), f"{kind:g}"), score)
