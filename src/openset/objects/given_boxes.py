"""Matches the boxes that a user gives, in a file or in Python, with the inputs."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from openset.data.archives import File, Member, locate
from openset.data.folders import as_file, listing_once
from openset.data.images.boxes.annotation import Annotation, WrongSizeError
from openset.data.images.boxes.columns import read_boxes
from openset.data.images.boxes.cutting import measure, rounded
from openset.data.images.boxes.data_sets import read_annotations, with_pictures
from openset.data.images.inputs import as_image_list
from openset.data.images.layouts.lists import ImageList, path_cells
from openset.data.images.layouts.paths import PathResolver, could_be_image
from openset.data.images.layouts.subsets import LIST_SUFFIXES
from openset.data.images.video.opening import is_video
from openset.data.names import folded
from openset.data.sample import Sample
from openset.data.sources import Data, is_frame
from openset.errors import OpenSetError
from openset.prediction import Box
from openset.runtime.files import PATH_TYPES
from openset.runtime.messages import counted, listing, log

_SCORES = ("score", "conf", "confidence")
_FORMS = "a box is left, top, right and bottom in pixels, and may have its score as a fifth number"


class Given(NamedTuple):
    box: Box
    score: float | None = None
    frame: float | None = None  # in a video, one of these two says when
    time: float | None = None


def boxes_by_input(boxes: Any, inputs: Sequence[Sample]) -> dict[Sample, list[Given]]:
    """An input that has no boxes is left out."""
    if isinstance(boxes, PATH_TYPES):
        found = _from_file(Path(boxes), inputs)
    elif is_frame(boxes) and (table := as_image_list(Data(boxes))) is not None:
        found = _from_list(table, _Inputs(inputs, Path()))
    elif isinstance(boxes, Mapping):
        known = _Inputs(inputs, Path())
        matched = zip(known.named([*map(str, boxes)]), boxes.values(), strict=True)
        found = {one: as_given(own) for one, own in matched if one}
    else:
        each = [boxes] if len(inputs) == 1 and not _has_list_for_each(boxes) else boxes
        if len(each) != len(inputs):
            raise OpenSetError(
                f"give a list of boxes for each of the {counted(len(inputs), 'input')}"
            )
        found = dict(zip(inputs, map(as_given, each), strict=True))
    for one, own in found.items():
        if is_video(one.source) and any(box.frame is box.time is None for box in own):
            raise OpenSetError(
                f"the boxes of {one.name} must be in a list with a column `frame` or `time`"
            )
    if without := [
        one.name for one in inputs if not found.get(one) and could_be_image(str(one.name))
    ]:
        log.info(
            "No boxes are given for %s: %s.", counted(len(without), "input"), listing(without, 3)
        )
    return found


def as_given(boxes: Any) -> list[Given]:
    """From rows of numbers, or from what the detectors of the usual libraries return."""
    if isinstance(boxes, list) and len(boxes) == 1 and hasattr(boxes[0], "boxes"):  # Ultralytics
        boxes = boxes[0].boxes
    scores = None
    if isinstance(boxes, Mapping) and "boxes" in boxes:  # torchvision, and transformers
        boxes, scores = boxes["boxes"], boxes.get("scores")
    elif hasattr(boxes, "xyxy"):  # supervision, and Ultralytics
        boxes, scores = boxes.xyxy, getattr(boxes, "conf", getattr(boxes, "confidence", None))
    try:
        rows = np.array(boxes.tolist() if hasattr(boxes, "tolist") else boxes, float, ndmin=2)
    except (TypeError, ValueError):
        raise OpenSetError(_FORMS) from None
    if not rows.size:
        return []
    if rows.ndim != 2 or rows.shape[1] < 4:
        raise OpenSetError(_FORMS)
    if scores is None:
        scores = rows[:, 4] if rows.shape[1] > 4 else [None] * len(rows)
    pairs = zip(rows[:, :4].tolist(), scores, strict=True)
    return [Given(rounded(box), None if score is None else float(score)) for box, score in pairs]


def _has_list_for_each(boxes: Any) -> bool:
    """Whether it holds one input's boxes, and not boxes."""
    if not (isinstance(boxes, list | tuple) or hasattr(boxes, "shape")) or len(boxes) != 1:
        return False
    first = boxes[0]
    return (
        not hasattr(first, "__len__")
        or isinstance(first, Mapping)
        or np.shape(first)[1:] != ()
        or not len(first)
    )


class _Inputs:
    """Finds the input that a file of boxes means by a path, a name or an ID."""

    def __init__(self, inputs: Sequence[Sample], folder: File) -> None:
        files = [one for one in inputs if isinstance(one.source, str | Path | Member)]
        self._by_file = {as_file(one.source): one for one in files if could_be_image(one.source)}
        self._by_name = {str(one.name): one for one in inputs}
        self._by_target = {file.resolve(): one for file, one in self._by_file.items()}
        self.resolver = PathResolver(folder, among=list(self._by_file))
        self.only = inputs[0] if len(inputs) == 1 else None

    def named(self, cells: Sequence[str], *, origin: object = "the boxes") -> list[Sample | None]:
        distinct = list(dict.fromkeys(cells))
        found = {cell: self._by_name[cell] for cell in distinct if cell in self._by_name}
        # A path that exists names that file, and no other file of the same name.
        paths = {cell for cell in distinct if cell not in found and self.resolver.is_path(cell)}
        for cell in paths:
            if one := self._by_target.get(self.resolver.as_path(cell).resolve()):
                found[cell] = one
        sought = [cell for cell in distinct if cell not in found and cell not in paths]
        meant = {one: cell for cell, one in found.items()}
        for cell, file in zip(
            sought, self.resolver.find_all(sought, [""] * len(sought), "test"), strict=True
        ):
            if (one := self._by_file.get(file)) and meant.setdefault(one, cell) != cell:
                raise OpenSetError(
                    f"in {origin}, both {meant[one]} and {cell} could mean {one.name}"
                )
            if one:
                found[cell] = one
        if distinct and not found:
            raise OpenSetError(
                f"none of the inputs is named in {origin}, which has {listing(distinct, 3)}"
            )
        if others := [cell for cell in distinct if cell not in found]:
            log.info(
                "Left out the boxes of %s: %s.",
                counted(len(others), "other picture"),
                listing(others, 3),
            )
        return [found.get(cell) for cell in cells]


@listing_once()
def _from_file(given: Path, inputs: Sequence[Sample]) -> dict[Sample, list[Given]]:
    if not (path := locate(given)).exists():
        raise OpenSetError(f"there is no file or folder {given}")
    resolver, by_file = read_annotations(path, Data(None), of_detector=True)
    known = _Inputs(inputs, resolver.folder)
    if annotations := [one for own in by_file.values() for one in own if one.marks]:
        cells = [one.picture for one in annotations]
        # Where parts use the same names, only the pictures beside the annotations tell them apart.
        if len({cell.rpartition("/")[2] for cell in cells}) < len(cells):
            pairs = with_pictures(by_file, resolver)
            annotations = [one for one, _ in pairs]
            cells = [_from_root(file, resolver.folder) or one.picture for one, file in pairs]
        return _from_annotations(annotations, known.named(cells, origin=path))
    if path.is_file() and path.suffix.lower() in LIST_SUFFIXES:
        if not path.read_bytes().strip(b"[] \r\n"):  # the detector found nothing
            return {}
        return _from_list(ImageList.from_file(path, Data(None), known.resolver), known)
    raise OpenSetError(f"{path} holds no boxes in the form of COCO, YOLO, Pascal VOC or a list")


def _from_root(picture: File, root: File) -> str:
    return "/".join(picture.parts[len(root.parts) :]) if root in picture.parents else ""


def _from_annotations(
    annotations: Sequence[Annotation], inputs: Sequence[Sample | None]
) -> dict[Sample, list[Given]]:
    found = {}
    for annotation, one in zip(annotations, inputs, strict=True):
        try:
            if one:
                pairs = zip(annotation.boxes(measure(one.source)), annotation.marks, strict=True)
                found[one] = [Given(box, mark.score) for box, mark in pairs]
        except WrongSizeError as error:
            log.warning("Left out a picture of another size: %s.", error)
    return found


def _from_list(table: ImageList, known: _Inputs) -> dict[Sample, list[Given]]:
    if not len(table):
        return {}
    if not (columns := table.box_columns):
        raise OpenSetError(
            f"{table.origin} has no columns of boxes, such as xmin, ymin, xmax and ymax; "
            f"{table.header()}"
        )
    table.resolver = known.resolver
    cells = path_cells(table)
    if cells is None and not known.only:
        raise OpenSetError(f"no column of {table.origin} names the inputs; {table.header()}")
    inputs = known.named(cells, origin=table.origin) if cells else [known.only] * len(table)
    boxes = read_boxes(table, columns, [one and one.source for one in inputs])
    # In what `predict` wrote, these columns are the classifier's and not a detector's.
    scores = _numbers(table, () if table.find("p_value") is not None else _SCORES)
    found = defaultdict(list)
    rows = zip(
        inputs, boxes, scores, _numbers(table, ["frame"]), _numbers(table, ["time"]), strict=True
    )
    for one, box, *rest in rows:
        if one and box:
            found[one].append(Given(box, *rest))
    return found


def _numbers(table: ImageList, names: Iterable[str]) -> Iterator[float | None]:
    """A cell that is no number, such as a time of day, counts as empty."""
    places = [place for place, name in enumerate(table.names) if folded(name) in names]
    for text in table.texts(places[0]) if places else [""] * len(table):
        try:
            yield number if math.isfinite(number := float(text.replace(",", "."))) else None
        except ValueError:
            yield None
