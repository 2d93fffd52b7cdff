"""Pascal VOC's XML, with a file for each picture, and CVAT's, with one file for all."""

import math
import re
from xml.etree.ElementTree import Element

from openset.data.images.boxes.annotation import Annotation, Mark, around
from openset.data.images.layouts.parts import part_in
from openset.errors import OpenSetError


def read_voc(root: Element, picture: str) -> Annotation:
    """The edges are taken as they are written: the tools disagree on counting from 0 or from 1."""
    marks = []
    for one in root.iterfind("object"):
        if (edges := one.find("bndbox")) is not None:
            left, top, right, bottom = (
                float(edges.findtext(edge) or 0) for edge in ("xmin", "ymin", "xmax", "ymax")
            )
            box = left, top, right, bottom
        else:
            points = (p.text or "" for p in one.iterfind("polygon//*") if p.tag[0] in "xy")
            box = around([*map(float, points)] or [0, 0])
        marks.append(Mark(box, one.findtext("name") or ""))
    width, height = (float(root.findtext(f"size/{side}") or 0) for side in ("width", "height"))
    return Annotation(picture, marks, (width, height))


def read_cvat(root: Element, origin: str) -> list[Annotation]:
    if root.find("track") is not None:
        raise OpenSetError(f"{origin} is CVAT's export for video; export it as CVAT for images")
    return [
        Annotation(
            image.attrib["name"],
            [_shape(one) for one in image if one.tag in ("box", "polygon")],
            (float(image.get("width", 0)), float(image.get("height", 0))),
            part=part_in(image.get("subset", "")),
        )
        for image in root.iterfind("image")
    ]


def _shape(shape: Element) -> Mark:
    label = shape.get("label", "")
    if shape.tag == "polygon":
        return Mark(around(map(float, re.split("[,;]", shape.attrib["points"]))), label)
    left, top, right, bottom = (float(shape.attrib[e]) for e in ("xtl", "ytl", "xbr", "ybr"))
    if angle := math.radians(float(shape.get("rotation", 0))):  # about its centre
        cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
        width, height = right - left, bottom - top
        across, down = (
            (width * (cos - 1) + height * sin) / 2,
            (height * (cos - 1) + width * sin) / 2,
        )
        return Mark((left - across, top - down, right + across, bottom + down), label)
    return Mark((left, top, right, bottom), label)
