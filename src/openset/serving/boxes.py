"""The boxes that a client sends beside a picture."""

import json
from collections.abc import Sequence
from typing import Any

from openset.data.images.boxes.cutting import cutouts_of, rounded, size_of
from openset.data.sample import Sample
from openset.serving import limits
from openset.serving.limits import RefusalError, TooLargeError

_USAGE = (
    "`boxes` is a JSON list like [[left, top, right, bottom]], in pixels of the upright picture. "
    "For several files, it is a list of such lists"
)
_MAX_TEXT = 200 * limits.MAX_BOXES
_MAX_EDGE = 10**7


def boxes_of_each(text: str, n_files: int) -> list[Any]:
    if len(text) > _MAX_TEXT:
        raise TooLargeError(f"a request holds at most {limits.MAX_BOXES} boxes")
    try:
        given = json.loads(text)
    except (ValueError, RecursionError):
        raise RefusalError(_USAGE) from None
    each = [given] if n_files == 1 and _are_boxes(given) else given
    if not (isinstance(each, list) and len(each) == n_files):
        raise RefusalError(_USAGE)
    return each


def check_boxes(each: Sequence[Any]) -> None:
    """None stands for a picture that is judged as a whole."""
    if not all(boxes is None or _are_boxes(boxes) for boxes in each):
        raise RefusalError(_USAGE)
    if sum(len(boxes or ()) for boxes in each) > limits.MAX_BOXES:
        raise TooLargeError(f"a request holds at most {limits.MAX_BOXES} boxes")


def samples_of(name: str | int, content: bytes, boxes: Any) -> list[Sample]:
    if boxes is None:
        return [Sample(name, content)]
    return cutouts_of(Sample(name, content), [*map(rounded, boxes)], size_of(content))


def _are_boxes(given: Any) -> bool:
    return isinstance(given, list) and all(
        isinstance(box, list)
        and len(box) == 4
        and all(type(edge) in (int, float) and abs(edge) < _MAX_EDGE for edge in box)
        for box in given
    )
