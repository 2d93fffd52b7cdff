"""One verdict for many frames: for an object's track, or for a segment of a video."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields
from statistics import median_low
from typing import Literal

from openset.objects.tracker import PATIENCE_FRAMES, PATIENCE_SECONDS
from openset.prediction import Prediction

# Another verdict begins a segment once it leads by so many frames, and has lasted so long.
_LEAD_FRAMES, _LEAD_SECONDS = 3, 0.75
_MOST_WAITING = 500


@dataclass(frozen=True)
class Span:
    """A track, or a segment if `track` is None. docs/video.md explains each field."""

    input: str | int
    track: int | None
    start: float
    end: float
    frames: int
    status: Literal["known", "unknown"]
    label: str | None
    nearest: str
    p_value: float | None


SPAN_FIELDS = tuple(one.name for one in fields(Span))


@dataclass
class Frames:
    """Sums of predictions, in constant memory."""

    first: Prediction
    end: float = 0
    count: int = 0
    rejected: int = 0
    votes: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    p_values: Counter[float] = field(default_factory=Counter)  # a model has few different ones

    def add(self, one: Prediction) -> None:
        self.end, self.count = one.time or 0, self.count + 1
        self.rejected += one.status == "unknown"
        self.votes[str(one.nearest)] += one.confidence or 0
        self.p_values[one.p_value or 0] += 1

    @property
    def label(self) -> str | None:
        """Of a track: it is unknown if at least half of its frames are.

        On training images of ETH-80, Grocery and the signs, that caught more at the same rate than
        the mean score or Stouffer's method.
        """
        return None if 2 * self.rejected >= self.count else self.nearest

    def as_track(self) -> Span:
        """The median is the lowest reject rate at which half of the frames are rejected."""
        return self.as_span(self.label, median_low(self.p_values.elements()))

    def as_span(self, label: str | None, p_value: float | None = None) -> Span:
        first, status = self.first, "unknown" if label is None else "known"
        when = first.time or 0, self.end, self.count
        return Span(first.input, first.track, *when, status, label, label or self.nearest, p_value)  # type: ignore[arg-type]

    @property
    def nearest(self) -> str:
        return max(self.votes, key=self.votes.__getitem__)


class _Segments:
    """Frames that differ from the segment's verdict wait, until they prevail or it returns."""

    def __init__(self) -> None:
        self._frames: Frames | None = None
        self._label: str | None = None
        self._waiting: list[Prediction] = []

    def add(self, one: Prediction) -> Iterator[Span]:
        self._waiting.append(one)
        counts = Counter(waiting.label for waiting in self._waiting)
        own = counts.pop(self._label, 0) if self._frames else 0
        label, most = next(iter(counts.most_common(1)), (None, 0))
        if own >= most:
            self._settle()
        elif self._prevails(most - own):
            start = next(i for i, waiting in enumerate(self._waiting) if waiting.label == label)
            if self._frames:
                later, self._waiting = self._waiting[start:], self._waiting[:start]
                yield from self.finish()
                self._waiting = later
            self._label = label
            self._settle()

    def finish(self) -> Iterator[Span]:
        if self._waiting and not self._frames:
            self._label = Counter(one.label for one in self._waiting).most_common(1)[0][0]
        self._settle()
        if self._frames:
            yield self._frames.as_span(self._label)
        self._frames = None

    def _prevails(self, lead: int) -> bool:
        first, last = self._waiting[0].time or 0, self._waiting[-1].time or 0
        is_overdue = len(self._waiting) >= _MOST_WAITING
        return is_overdue or (lead >= _LEAD_FRAMES and last - first >= _LEAD_SECONDS)

    def _settle(self) -> None:
        for one in self._waiting:
            self._frames = self._frames or Frames(one)
            self._frames.add(one)
        self._waiting = []


class Spans:
    """Takes predictions in their order, and gives each span once it has ended."""

    def __init__(self) -> None:
        self._segments = _Segments()
        self._tracks: dict[int, Frames] = {}
        self._input: str | int | None = None
        self._times: deque[float] = deque(maxlen=PATIENCE_FRAMES + 1)

    def add(self, one: Prediction) -> list[Span]:
        if one.time is None or one.error:
            return []
        is_another = one.input != self._input or one.time < self._times[-1]
        ended, self._input = self.finish() if is_another else [], one.input
        if one.time not in self._times:
            self._times.append(one.time)
            # The tracker has given these up by now.
            last = min(self._times[0], one.time - PATIENCE_SECONDS - 0.01)
            gone = [number for number, frames in self._tracks.items() if frames.end < last]
            ended += [self._tracks.pop(number).as_track() for number in gone]
        if one.track is not None:
            self._tracks.setdefault(one.track, Frames(one)).add(one)
        elif one.box is None:
            ended += self._segments.add(one)
        return ended

    def label_so_far(self, track: int) -> str | None:
        return self._tracks[track].label

    def finish(self) -> list[Span]:
        ended = [frames.as_track() for frames in self._tracks.values()]
        self._tracks.clear()
        self._times.clear()
        return [*ended, *self._segments.finish()]


def spans_of(predictions: Iterable[Prediction]) -> Iterator[Span]:
    spans = Spans()
    for one in predictions:
        yield from spans.add(one)
    yield from spans.finish()
