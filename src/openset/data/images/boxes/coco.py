"""COCO's JSON: a data set, or a detector's list of results."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

from openset.data.images.boxes.annotation import MAX_SHARE, Annotation, Mark, around, from_corner
from openset.data.names import as_text
from openset.errors import OpenSetError

START = '{"info": {"description": "openset predictions"}'  # of what `predict` writes


def is_coco(content: Any) -> bool:
    records = content.get("annotations") if isinstance(content, dict) else content
    return isinstance(records, list) and any(
        isinstance(one, dict) and "image_id" in one and ("bbox" in one or "segmentation" in one)
        for one in records[:10]
    )


def read_coco(content: Any, origin: str) -> list[Annotation]:
    """In a list of results, an image's ID must be its file's name."""
    whole = content if isinstance(content, dict) else {"annotations": content}
    names = {str(one["id"]): as_text(one["name"]) for one in whole.get("categories", ())}
    pictures = {
        str(one["id"]): Annotation(
            one["file_name"], size=(float(one.get("width") or 0), float(one.get("height") or 0))
        )
        for one in whole.get("images", ())
    }
    for record in whole["annotations"]:
        if record.get("iscrowd") in (1, "1"):  # a region of many objects
            continue
        image, category = str(record["image_id"]), str(record.get("category_id", ""))
        if image not in pictures:
            if "images" in whole:
                raise OpenSetError(f"{origin} has a box for the image {image}, and no such image")
            pictures[image] = Annotation(record.get("file_name", image))
        score = None if record.get("score") is None else float(record["score"])
        pictures[image].marks.append(Mark(_box_of(record), names.get(category, category), score))
    edges = [edge for one in pictures.values() for mark in one.marks for edge in mark.box]
    if edges and 0 < max(edges) <= 2 * MAX_SHARE:
        raise OpenSetError(
            f"the boxes of {origin} look like shares of the picture; COCO's are left, top, width "
            "and height in pixels"
        )
    return list(pictures.values())


def _box_of(record: Mapping[str, Any]) -> tuple[float, float, float, float]:
    if any(record.get("bbox") or ()):
        return from_corner(*map(float, record["bbox"]))
    polygons = record.get("segmentation")
    if polygons and isinstance(polygons, list):
        return around(map(float, chain.from_iterable(polygons)))
    return 0, 0, 0, 0
