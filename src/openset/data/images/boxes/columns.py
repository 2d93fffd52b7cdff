"""The boxes in a list of images: which columns hold them, and in which form."""

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from openset.data.images.boxes.annotation import (
    MAX_SHARE,
    Annotation,
    Mark,
    from_centre,
    from_corner,
    scaled,
)
from openset.data.images.boxes.cutting import Measure, measure, rounded
from openset.data.names import MISSING_TEXT, words_of
from openset.errors import OpenSetError
from openset.prediction import Box

if TYPE_CHECKING:
    from openset.data.images.layouts.lists import ImageList

Form = Callable[[float, float, float, float], Box]
_NUMBER = re.compile(r"(?<![\w.])-?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?")
_FILLERS = {"box", "bbox", "bb", "bndbox", "bounding"}
_MOST_MISFITS = 0.2
_OVERSHOOT = 0.02  # of the picture's side
_SAMPLED_ROWS, _FEW_ROWS = 500, 8


def _corners(left: float, top: float, right: float, bottom: float) -> Box:
    return left, top, right, bottom


_ANY_FORM = _corners, from_corner, from_centre
_WIDTH, _HEIGHT = "w|width", "h|height"
# The four columns' names, and the forms that they may mean.
_NAMINGS: list[tuple[tuple[str, ...], tuple[Form, ...]]] = [
    (
        (
            "xmin|minx|left|xtl|x1",
            "ymin|miny|top|ytl|y1",
            "xmax|maxx|right|xbr|x2",
            "ymax|maxy|bottom|ybr|y2",
        ),
        (_corners,),
    ),
    (("x0", "y0", "x1", "y1"), (_corners,)),
    (("xmin|minx|left|x1|x0", "ymin|miny|top|y1|y0", _WIDTH, _HEIGHT), (from_corner,)),
    (
        ("cx|xc|xcent(er|re)|cent(er|re)x", "cy|yc|ycent(er|re)|cent(er|re)y", _WIDTH, _HEIGHT),
        (from_centre,),
    ),
    (("x", "y", _WIDTH, _HEIGHT), (from_corner, from_centre)),
]


class BoxColumns(NamedTuple):
    places: Sequence[int]  # four, or one that holds all four numbers
    forms: Sequence[Form]


def find_box_columns(table: "ImageList") -> BoxColumns | None:
    words = [words_of(name) for name in table.names]
    keys = ["".join(word for word in own if word not in _FILLERS) for own in words]
    # `box_width` goes before the picture's `width`, and so does `w`.
    order = sorted(range(len(keys)), key=lambda i: (_FILLERS.isdisjoint(words[i]), len(keys[i])))
    for patterns, forms in _NAMINGS:
        places = [[i for i in order if re.fullmatch(pattern, keys[i])] for pattern in patterns]
        if all(places):
            return BoxColumns([found[0] for found in places], forms)
    for place in (i for i, own in enumerate(words) if own and not keys[i]):
        if any(len(_NUMBER.findall(text)) == 4 for text in table.texts(place)):
            # `box` is the column that `predict` writes.
            return BoxColumns([place], (_corners,) if words[place] == ["box"] else _ANY_FORM)
    # A list with no header and one row for each picture, as Tiny ImageNet's, labels the pictures.
    if table.names[:1] == ["1"] and len(set(table.texts(0))) < len(table):
        numeric = [i for i in range(len(keys)) if all(map(_NUMBER.fullmatch, table.texts(i)))]
        if len(numeric) == 4 == numeric[-1] - numeric[0] + 1:
            return BoxColumns(numeric, _ANY_FORM)
    return None


def read_boxes(table: "ImageList", columns: BoxColumns, sources: Sequence[Any]) -> list[Box | None]:
    """Each row's box in the pixels of its picture, which is among the `sources`."""
    texts = zip(*map(table.texts, columns.places), strict=True)
    rows = [_numbers(cells, table, row) for row, cells in enumerate(texts)]
    written = [(row, source) for row, source in zip(rows, sources, strict=True) if row]
    in_shares = all(max(row) <= MAX_SHARE for row, _ in written)
    some = [(row, measure(one)) for row, one in written[:: 1 + len(written) // _SAMPLED_ROWS]]
    misfits = {form: _misfits(form, some, in_shares) for form in columns.forms}
    if len(some) >= _FEW_ROWS and min(misfits.values()) > 1 / 2:
        raise OpenSetError(
            f"most boxes in {table.origin} do not fit into their pictures. If the pictures are "
            "the crops or tiles already, pass --layout list"
        )
    forms = _likeliest(misfits, in_shares)
    if len(forms) != 1:
        raise OpenSetError(
            f"the boxes in {table.origin} could be in several forms. Give them four columns that "
            "say which: xmin, ymin, xmax, ymax; left, top, width, height; or cx, cy, width, height"
        )

    def placed(box: Box, source: Any) -> Box:
        if not in_shares:
            return rounded(box)
        return Annotation("", [Mark(box)], in_shares=True).boxes(measure(source))[0]

    pairs = zip(rows, sources, strict=True)
    return [placed(forms[0](*row), source) if row else None for row, source in pairs]


def _numbers(cells: Sequence[str], table: "ImageList", row: int) -> list[float]:
    if all(cell.casefold() in MISSING_TEXT or cell in ("", "[]") for cell in cells):
        return []
    try:
        texts = (
            [cell.replace(",", ".") for cell in cells] if cells[1:] else _NUMBER.findall(cells[0])
        )
        if len(numbers := [*map(float, texts)]) == 4:
            return numbers
    except ValueError:
        pass
    raise OpenSetError(f"{table.where(row)}: a box is four numbers, and not {', '.join(cells)!r}")


def _misfits(
    form: Form, rows: Sequence[tuple[list[float], Measure | None]], in_shares: bool
) -> float:
    """The share of the boxes that are empty in this form, or reach out of their pictures."""

    def is_misfit(box: Box, size: tuple[int, int]) -> bool:
        left, top, right, bottom = box if in_shares else scaled(box, 1 / size[0], 1 / size[1])
        is_inside = min(left, top) >= -_OVERSHOOT and max(right, bottom) <= 1 + _OVERSHOOT
        return not (is_inside and left < right and top < bottom)

    flags = [is_misfit(form(*row), found.size) for row, found in rows if found]
    return sum(flags) / max(1, len(flags))


def _likeliest(misfits: dict[Form, float], in_shares: bool) -> list[Form]:
    if len(misfits) == 1:
        return list(misfits)
    fewest = min(misfits.values())
    # In pixels, `x` and `y` beside a width are the corner in every common tool.
    if not (in_shares or _corners in misfits) and misfits[from_corner] <= fewest + _MOST_MISFITS:
        return [from_corner]
    return [form for form in misfits if misfits[form] == fewest <= _MOST_MISFITS]
