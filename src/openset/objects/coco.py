"""Predictions as COCO's JSON."""

import json
from collections.abc import Iterable, Sequence
from typing import IO, Any

from openset.data.images.boxes.coco import START
from openset.prediction import PartPrediction, Prediction

_UNKNOWN = 0  # the category of unknown objects; the classes follow from 1


def write_coco(predictions: Iterable[Prediction], classes: Sequence[str], out: IO[str]) -> None:
    """An annotation's `score` is the confidence in its class, or 1 - p for an unknown object."""
    categories = {name: number for number, name in enumerate([None, *classes], _UNKNOWN)}
    images: dict[tuple[Any, ...], dict[str, Any]] = {}
    out.write(START + ', "annotations": [')
    usable = (one for one in predictions if not one.error)
    for number, one in enumerate(usable, start=1):
        assert isinstance(one, PartPrediction) and one.box and one.picture_size and one.p_value
        (left, top, right, bottom), (width, height) = one.box, one.picture_size
        image = {
            "id": len(images) + 1,
            "file_name": str(one.input),
            "width": width,
            "height": height,
        }
        image = images.setdefault((one.input, one.time), image | _set(time=one.time))
        sides = round(right - left, 1), round(bottom - top, 1)
        annotation = {
            "id": number,
            "image_id": image["id"],
            "category_id": categories[one.label],
            "bbox": [left, top, *sides],
            "area": round(sides[0] * sides[1], 2),
            "iscrowd": 0,
            "score": one.confidence if one.label else round(1 - one.p_value, 7),
            "nearest": one.nearest,
            "p_value": one.p_value,
        }
        out.write("," * (number > 1) + "\n" + json.dumps(annotation | _set(track_id=one.track)))
    names = [{"id": number, "name": name or "unknown"} for name, number in categories.items()]
    out.write(
        f'],\n"images": {json.dumps([*images.values()])},\n"categories": {json.dumps(names)}}}\n'
    )


def _set(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
