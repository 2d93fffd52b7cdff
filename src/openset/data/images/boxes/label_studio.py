"""Label Studio's own exports: full JSON, short JSON and CSV. Its edges are percentages."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

from openset.data.images.boxes.annotation import Annotation, Mark, around, scaled
from openset.data.names import as_text
from openset.errors import OpenSetError

SHAPES = ("rectanglelabels", "polygonlabels")


def is_label_studio(content: Any) -> bool:
    tasks = (one for one in content if isinstance(one, dict)) if isinstance(content, list) else ()
    return any(any(_regions(task)) for task in tasks)


def read_label_studio(tasks: list[dict[str, Any]], origin: str) -> list[Annotation]:
    """Where several people labelled a picture, the last one's boxes count."""
    by_picture = {}
    for task in tasks:
        if regions := list(_regions(task)):
            picture = _picture_of(task.get("data", task), origin)
            by_picture[picture] = Annotation(picture, [*map(_mark, regions)], in_shares=True)
    return list(by_picture.values())


def _regions(task: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    if isinstance(task.get("data"), dict):
        done = [one for one in task.get("annotations") or () if not one.get("was_cancelled")]
        guessed = [one for one in task.get("predictions") or () if isinstance(one, dict)]
        results = (one.get("result", ()) for one in (done or guessed)[-1:])
        found = [{**one, **one.get("value", {})} for result in results for one in result]
    else:
        cells = (json.loads(cell) if _holds_regions(cell) else cell for cell in task.values())
        found = [one for cell in cells if isinstance(cell, list) for one in cell]
    return (one for one in found if isinstance(one, dict) and any(map(one.__contains__, SHAPES)))


def _holds_regions(cell: Any) -> bool:
    return isinstance(cell, str) and cell.startswith("[") and any(name in cell for name in SHAPES)


def _picture_of(data: Mapping[str, Any], origin: str) -> str:
    paths = [cell for cell in data.values() if isinstance(cell, str) and "/" in cell]
    if picture := data.get("image") or data.get("img") or next(iter(paths), None):
        return str(picture)
    raise OpenSetError(f"a task in {origin} names no image")


def _mark(region: Mapping[str, Any]) -> Mark:
    label = as_text(next(region[shape] for shape in SHAPES if shape in region))
    if "points" in region:
        outline = [number for point in region["points"] for number in point]
    else:
        outline = _corners(region)
    return Mark(scaled(around(outline), 0.01, 0.01), label, region.get("score"))


def _corners(region: Mapping[str, Any]) -> list[float]:
    """A rectangle turns clockwise about its top left corner, in pixels and not in percentages."""
    shape = (region.get("original_width") or 1) / (region.get("original_height") or 1)
    angle = math.radians(region.get("rotation") or 0)
    cos, sin, outline = math.cos(angle), math.sin(angle), []
    for across in (0, region["width"]):
        for down in (0, region["height"]):
            outline.append(region["x"] + across * cos - down * sin / shape)
            outline.append(region["y"] + across * sin * shape + down * cos)
    return outline
