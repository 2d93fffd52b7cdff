"""A prediction, and its CSV and JSON Lines forms."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import IO, Any, Literal

Box = tuple[float, float, float, float]  # left, top, right, bottom, in the upright picture's pixels
RejectedBy = Literal["filter", "head", "catch-all"]
# A verdict's `rejected_by` tensor indexes this.
STAGES: tuple[RejectedBy | None, ...] = (None, "filter", "head", "catch-all")


def rejecting_stage(rejected: Any, by_filter: Any, caught: Any) -> Any:
    """The index into `STAGES` for three masks. Plain arithmetic serves torch and NumPy alike."""
    by_head = STAGES.index("head")
    stage = by_head + (STAGES.index("filter") - by_head) * by_filter
    return rejected * (stage + (STAGES.index("catch-all") - stage) * caught)


@dataclass(frozen=True)
class Prediction:
    """The answer for one input. docs/commands.md explains each field."""

    input: str | int
    status: Literal["known", "unknown", "error"]
    label: str | None = None
    nearest: str | None = None
    confidence: float | None = None
    score: float | None = None
    p_value: float | None = None
    rejected_by: RejectedBy | None = None
    error: str | None = None

    @property
    def box(self) -> Box | None:
        return None

    @property
    def time(self) -> float | None:
        return None

    @property
    def track(self) -> int | None:
        return None

    @property
    def name(self) -> str | int:
        """The input with any time and box, as reports name it."""
        return self.input

    def as_row(self, columns: Sequence[str] | None = None) -> dict[str, Any]:
        return {name: getattr(self, name) for name in columns or fields_of([self])}

    def placed(self, **place: Any) -> "PartPrediction":
        return PartPrediction(**vars(self) | place)


@dataclass(frozen=True)
class PartPrediction(Prediction):
    """The answer for a box or a frame."""

    box: Box | None = None
    time: float | None = None
    track: int | None = None
    # The width and height of the picture that a box lies in. Only COCO's JSON has a place for them.
    picture_size: tuple[int, int] | None = field(default=None, repr=False, compare=False)

    @property
    def name(self) -> str:
        return part_name(self.input, self.time, self.box)


ALL_FIELDS = tuple(one.name for one in fields(PartPrediction) if one.repr)
FIELDS = tuple(one.name for one in fields(Prediction))
_SHOWN = 5


def part_name(whole: str | int, time: float | None, box: Box | None) -> str:
    """Such as `smear.jpg#260,177,491,376` or `belt.mp4#t=1.2`."""
    places = [f"t={time:.12g}"] if time is not None else []
    places += [",".join(f"{edge:.12g}" for edge in box)] if box else []
    return f"{whole}#{'&'.join(places)}"


def fields_of(predictions: Iterable[Prediction]) -> tuple[str, ...]:
    return ALL_FIELDS if any(isinstance(one, PartPrediction) for one in predictions) else FIELDS


class Predictions(list[Prediction]):
    """A list that prints briefly."""

    def to_frame(self) -> Any:
        """As a pandas data frame, with a column for each field."""
        columns = fields_of(self)
        return as_frame((one.as_row(columns) for one in self), columns)

    def __repr__(self) -> str:
        counts = Counter(prediction.status for prediction in self)
        summary = ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
        lines = [f"  {p.name}: {p.error or p.label or 'unknown'}" for p in self[:_SHOWN]]
        more = [f"  and {len(self) - _SHOWN:,} more"] if len(self) > _SHOWN else []
        return "\n".join([f"Predictions({summary})", *lines, *more])


def as_frame(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> Any:
    if not find_spec("pandas"):
        raise ImportError("a data frame needs pandas; run pip install pandas")
    return import_module("pandas").DataFrame(list(rows), columns=list(columns))


_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?(e[+-]?\d+)?")


def as_cell(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(value, tuple):  # a box
        return json.dumps(value)
    if isinstance(value, str) and _FORMULA.match(value) and not _PLAIN_NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def write_csv(rows: Iterable[Mapping[str, Any]], columns: Sequence[str], out: IO[str]) -> None:
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(map(as_cell, columns))
    writer.writerows([as_cell(row[column]) for column in columns] for row in rows)


def write_predictions(
    predictions: Iterable[Prediction],
    out: IO[str],
    *,
    jsonl: bool,
    flush: bool = True,
    has_parts: bool = False,
) -> None:
    """With `flush`, a reader gets each prediction as it arrives. `has_parts` widens a CSV."""
    writer, name_cell = csv.writer(out, lineterminator="\n"), cache(as_cell)
    if not jsonl:
        writer.writerow(ALL_FIELDS if has_parts else FIELDS)
    for p in predictions:
        if jsonl:
            out.write(json.dumps(p.as_row()) + "\n")
        else:  # only the cells that hold the user's text are looked at
            names = as_cell(p.input), p.status, name_cell(p.label), name_cell(p.nearest)
            error = p.error and as_cell(p.error)
            cells = *names, p.confidence, p.score, p.p_value, p.rejected_by, error
            writer.writerow((*cells, as_cell(p.box), p.time, p.track) if has_parts else cells)
        if flush:
            out.flush()
