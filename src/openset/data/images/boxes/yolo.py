"""YOLO's text files: a line for each box or polygon, in shares of the upright picture."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from openset.data.archives import File
from openset.data.images.boxes.annotation import MAX_SHARE, Annotation, Mark, around, from_centre
from openset.data.names import as_text
from openset.data.sheets import text_of
from openset.errors import OpenSetError
from openset.runtime.messages import shortened

NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?"
_LINE = re.compile(rf"\s*\d+(\.0*)?(\s+{_NUMBER}){{4,}}\s*", re.IGNORECASE)


class Legend(NamedTuple):
    """What the data set says beside the label files."""

    names: dict[int, str]
    origin: str = ""
    has_keypoints: bool = False  # they follow the box, and would look like a polygon


def is_yolo(text: str) -> bool:
    return bool(_LINE.fullmatch(text.strip().partition("\n")[0]))


def read_legend(files: Iterable[File], encoding: str | None) -> Legend:
    """From the first of these files that names the classes. Without one, a class is its number."""
    import yaml

    for file in files:
        if file.name.lower() in NAME_FILES:
            lines = text_of(file, encoding).strip().splitlines()
            return Legend(dict(enumerate(map(str.strip, lines))), str(file))
        try:
            # Every value stays text, so that a class called `no` or `007` keeps its name.
            content = yaml.load(text_of(file, encoding), yaml.BaseLoader)
            if isinstance(content, dict) and isinstance(names := content.get("names"), list | dict):
                pairs = names.items() if isinstance(names, dict) else enumerate(names)
                numbered = {int(number): as_text(name) for number, name in pairs}
                return Legend(numbered, str(file), "kpt_shape" in content)
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            raise OpenSetError(f"{file} cannot be read: {error}") from None
    return Legend({})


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
    if max(values) > 2 * MAX_SHARE:
        raise OpenSetError(
            f"{where}: the box is in pixels, so its form is not known. YOLO gives the centre, the "
            "width and the height as shares of the picture"
        )
    box = from_centre(*values) if len(values) == 4 else around(values)
    return Mark(box, legend.names.get(int(kind), f"{kind:g}"), score)
