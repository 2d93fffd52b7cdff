"""What every format says of a picture, and where its boxes lie in the upright picture."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from openset.data.images.boxes.cutting import Measure, rounded
from openset.data.images.decoded import is_sideways, upright_box
from openset.data.images.layouts.parts import PartName
from openset.errors import OpenSetError
from openset.prediction import Box

MAX_SHARE = 1.05  # an edge that is a share of its side may overshoot a little
_SAME_SHAPE = 0.02


class Mark(NamedTuple):
    box: Box
    label: str = ""
    score: float | None = None  # a detector's


@dataclass
class Annotation:
    picture: str  # as the file names it: a path, a name, an ID or an address
    marks: list[Mark] = field(default_factory=list)
    size: tuple[float, float] | None = None  # as the file states it
    in_shares: bool = False  # of the picture's sides, and not in pixels
    part: PartName | None = None

    def boxes(self, measure: Measure | None) -> list[Box]:
        """In the pixels of the upright picture.

        Tools that label show a picture upright. One that did not states the stored size, and one
        that saw a smaller copy states that copy's size.
        """
        boxes = [mark.box for mark in self.marks]
        stated = self.size if self.size and min(self.size) > 0 else None
        if measure is None or (not self.in_shares and stated in (None, measure.size)):
            return [*map(rounded, boxes)]
        size, orientation = measure.size, 1
        if stated and not _has_shape(stated, size):
            if is_sideways(measure.orientation) and _has_shape(stated, size[::-1]):
                orientation = measure.orientation
            elif not self.in_shares:
                raise WrongSizeError(
                    f"{self.picture} is {size[0]} x {size[1]}, and its boxes are for "
                    f"{stated[0]:g} x {stated[1]:g}"
                )
        if stated and not self.in_shares:
            boxes = [scaled(box, 1 / stated[0], 1 / stated[1]) for box in boxes]
        return [rounded(scaled(upright_box(box, orientation), *size)) for box in boxes]


class WrongSizeError(OpenSetError):
    """The picture was turned or cropped after it was labelled."""


def _has_shape(one: Sequence[float], other: Sequence[float]) -> bool:
    return abs(one[0] * other[1] / (one[1] * other[0]) - 1) < _SAME_SHAPE


def scaled(box: Box, across: float, down: float) -> Box:
    return box[0] * across, box[1] * down, box[2] * across, box[3] * down


def from_corner(left: float, top: float, width: float, height: float) -> Box:
    return left, top, left + width, top + height


def from_centre(x: float, y: float, width: float, height: float) -> Box:
    return from_corner(x - width / 2, y - height / 2, width, height)


def around(outline: Iterable[float]) -> Box:
    """The bounding box of a polygon, whose points are given as x, y, x, y and so on."""
    numbers = list(outline)
    return min(numbers[::2]), min(numbers[1::2]), max(numbers[::2]), max(numbers[1::2])
