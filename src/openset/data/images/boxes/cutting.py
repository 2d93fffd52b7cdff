"""A box as a source. The boxes of one picture share one decoding of it."""

import io
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from threading import Lock, local
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from PIL import Image, UnidentifiedImageError

from openset.data.archives import Member, on_disk
from openset.data.folders import as_file
from openset.data.images.decoded import Decoded, is_sideways, orientation_in, stored_box
from openset.data.images.preprocessing import WHOLE, Preprocessing
from openset.data.images.reading import Excerpt, Source, open_image
from openset.data.images.video.frames import Video
from openset.data.images.video.opening import is_video
from openset.data.sample import Sample
from openset.errors import UnreadableInputError
from openset.prediction import Box, part_name

MIN_SIDE = 4  # pixels. A smaller box is a slip of the mouse, and shows nothing
OF_PICTURE = "picture "  # begins the name of a group that the user did not give
_AUGMENTED = re.compile(r"\.rf\.\w+\.\w+$")  # Roboflow's copies of a picture differ only in this


class Measure(NamedTuple):
    size: tuple[int, int]  # upright
    orientation: int = 1


def measure(source: Source) -> Measure | None:
    """None where the picture cannot be read, which reading one of its boxes then reports."""
    try:
        if isinstance(source, str | Path | Member):
            status = on_disk(file := as_file(source)).stat()
            return _measure_file(file, status.st_mtime_ns, status.st_size)
        return _measure(source)
    except (UnreadableInputError, OSError, ValueError):
        return None


def size_of(source: Source) -> tuple[int, int] | None:
    return found.size if (found := measure(source)) else None


@lru_cache(maxsize=2**18)  # one command may read its DATA several times
def _measure_file(file: Path | Member, *version: int) -> Measure:
    if is_video(file):
        with closing(Video(file).frames(threads=1)) as frames:
            return Measure(next(frames).size)
    return _measure(file)


def _measure(source: Source) -> Measure:
    with open_image(source) as image:
        size, orientation = _from_header(image.content) or (None, 1)
        if size is None:
            size, orientation = (decoded := image.decode(WHOLE)).size, decoded.orientation
    width, height = size[::-1] if is_sideways(orientation) else size
    return Measure((width, height), orientation)


def _from_header(content: Any) -> tuple[tuple[int, ...], int] | None:
    """The stored size and the orientation, for the formats whose header says all."""
    if not isinstance(content, io.IOBase):
        return None
    try:
        header = Image.open(content, formats=["JPEG", "PNG", "BMP", "WEBP"])  # type: ignore[arg-type]
    except UnidentifiedImageError:
        return None
    return header.size, orientation_in(header)


def fault_of(box: Box, size: tuple[int, int]) -> str | None:
    left, top, right, bottom = box
    if not (right > left and bottom > top):
        return "the box is empty"
    side = min(min(right, size[0]) - max(left, 0), min(bottom, size[1]) - max(top, 0))
    if min(right - left, bottom - top) < MIN_SIDE:
        return f"the box is tiny: a side has under {MIN_SIDE} pixels"
    if side < MIN_SIDE:
        return f"the box lies outside the picture, which is {size[0]} x {size[1]}"
    return None


@dataclass(eq=False)
class _Decoding:
    waiting: int  # the boxes that are still to be cut from it
    lock: Lock = field(default_factory=Lock)
    outcome: Decoded | UnreadableInputError | None = None


# Each thread holds on to its latest decoding, and the others find it here for that long.
_latest, _finding = local(), Lock()
_decodings: WeakValueDictionary[tuple[Any, ...], _Decoding] = WeakValueDictionary()


@dataclass(eq=False)
class Picture:
    """One whose `size` is None cannot be read."""

    source: Source
    size: tuple[int, int] | None
    boxes: Sequence[Box]

    @cached_property
    def digest(self) -> int:
        with open_image(self.source) as image:
            return image.digest()

    @cached_property
    def _usable(self) -> list[Box]:
        return [box for box in self.boxes if not (self.size and fault_of(box, self.size))]

    def decoded(self, size: int, preprocessing: Preprocessing) -> Decoded:
        """At a scale at which its smallest box has that size."""
        key = self, size, preprocessing.colour_managed
        with _finding:
            _latest.decoding = shared = _decodings.setdefault(key, _Decoding(len(self._usable)))
        with shared.lock:
            outcome = shared.outcome or self._decode(size, preprocessing)
            shared.waiting = (shared.waiting - 1) % max(1, len(self._usable))
            shared.outcome = outcome if shared.waiting else None
        if isinstance(outcome, UnreadableInputError):
            raise type(outcome)(*outcome.args)
        return outcome

    def _decode(self, size: int, preprocessing: Preprocessing) -> Decoded | UnreadableInputError:
        sides = (min(right - left, bottom - top) for left, top, right, bottom in self._usable)
        smallest = max(MIN_SIDE, min(sides, default=0))
        wanted = min(WHOLE, math.ceil(size * min(self.size or (WHOLE,)) / smallest))
        try:
            with open_image(self.source, preprocessing) as image:
                return image.decode(wanted)
        except UnreadableInputError as error:
            return type(error)(*error.args)  # without the traceback, which holds the file


@dataclass(frozen=True, slots=True, eq=False)
class Cutout(Excerpt):
    picture: Picture
    box: Box

    @property
    def whole(self) -> Source:
        source = self.picture.source
        return source.whole if isinstance(source, Excerpt) else source

    def digest(self) -> int:
        return self.picture.digest

    def decode(self, size: int, preprocessing: Preprocessing) -> Decoded:
        whole = self.picture.size
        if whole and (fault := fault_of(self.box, whole)):
            raise UnreadableInputError(fault)
        decoded = self.picture.decoded(size, preprocessing)
        if whole is None:
            raise UnreadableInputError("it changed while it was read")
        left, top, right, bottom = _with_margin(self.box, preprocessing.margin)
        shares = left / whole[0], top / whole[1], right / whole[0], bottom / whole[1]
        return _cropped(decoded, stored_box(shares, decoded.orientation))


def _with_margin(box: Box, margin: float) -> Box:
    left, top, right, bottom = box
    across, down = margin * (right - left), margin * (bottom - top)
    return left - across, top - down, right + across, bottom + down


def _cropped(decoded: Decoded, shares: Box) -> Decoded:
    """Before it is rendered, so that depth, colour and orientation are as for a whole picture."""
    edges = zip(shares, 2 * decoded.size, strict=True)
    left, top, right, bottom = (round(min(max(share, 0), 1) * side) for share, side in edges)
    picture, missing = decoded.picture, decoded.missing
    if isinstance(picture, Image.Image):
        return decoded._replace(picture=picture.crop((left, top, right, bottom)))
    part = slice(top, bottom), slice(left, right)
    missing = None if missing is None else missing[part]
    return decoded._replace(picture=picture[part].copy(), missing=missing)


def rounded(box: Sequence[float]) -> Box:
    """To a tenth of a pixel, so that a box is the same sample in every format."""
    if not all(map(math.isfinite, box)):
        return 0, 0, 0, 0
    edges = (round(float(edge), 1) for edge in box)
    left, top, right, bottom = (int(edge) if edge.is_integer() else edge for edge in edges)
    return left, top, right, bottom


def cutouts_of(whole: Sample, boxes: Sequence[Box], size: tuple[int, int] | None) -> list[Sample]:
    """A sample for each box of a picture or a frame."""
    picture = Picture(whole.source, size, boxes)
    place = {"input": whole.name, "time": None, **(whole.place or {}), "picture_size": size}
    return [
        Sample(
            part_name(place["input"], place["time"], box),
            Cutout(picture, box),
            frame=whole.frame,
            box=box,
            place={**place, "box": box},
        )
        for box in boxes
    ]


def as_cutouts(samples: Sequence[Sample], *, together: bool = False) -> Sequence[Sample]:
    """Samples whose source is a whole picture and that have a box get that box as their source.

    With `together`, the boxes of a picture come to lie side by side, and share a group.
    """
    rows_of = defaultdict(list)
    for row, sample in enumerate(samples):
        if sample.box and not (isinstance(sample.source, Excerpt) or is_video(sample.source)):
            rows_of[sample.name].append(row)
    if not rows_of:
        return samples
    cut, first_of = list(samples), list(range(len(samples)))
    for rows in rows_of.values():
        whole, boxes = samples[rows[0]], [samples[row].box or (0, 0, 0, 0) for row in rows]
        size = size_of(whole.source)
        group = _group_of(whole, size, len(rows)) if together else ""
        for row, one in zip(rows, cutouts_of(whole, boxes, size), strict=True):
            cut[row] = replace(one, label=samples[row].label, group=samples[row].group or group)
            first_of[row] = rows[0]
    return (
        [cut[row] for row in sorted(range(len(cut)), key=first_of.__getitem__)] if together else cut
    )


def _group_of(whole: Sample, size: tuple[int, int] | None, n_boxes: int) -> str:
    """It is the same in another folder or format. A lone box is left to the search for bursts."""
    if not (size and isinstance(whole.source, str | Path | Member)):
        return f"{OF_PICTURE}{whole.name} {size}" if n_boxes > 1 else ""
    file = as_file(whole.source)
    if (original := _AUGMENTED.sub("", file.name)) != file.name:
        return f"{OF_PICTURE}{original}"
    length = file.stat().st_size if isinstance(file, Path) else len(file.read_bytes())
    return f"{OF_PICTURE}{file.name} {length}" if n_boxes > 1 else ""
