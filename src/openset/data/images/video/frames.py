"""The frames of a video, in order and with their times, and a frame as a source."""

import math
import os
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from threading import local
from typing import Any

from PIL import Image

from openset.data.archives import File
from openset.data.folders import as_file
from openset.data.images.decoded import Decoded, is_sideways
from openset.data.images.pixel_budget import MAX_PIXELS
from openset.data.images.preprocessing import Preprocessing
from openset.data.images.reading import Excerpt, Source, open_image
from openset.data.images.video.opening import Stream, open_video, pyav
from openset.data.sample import Sample
from openset.errors import UnreadableInputError
from openset.prediction import part_name
from openset.runtime.messages import counted

FPS = 5.0
_ORIENTATIONS = {90: 8, 180: 3, 270: 6}  # as in EXIF, by the angle to turn it anticlockwise
_USUAL_RATE = 25
_LOST_SECONDS = 1  # a file that ends so much sooner than it says is cut short
_INDEXED = ("mov", "matroska")  # containers in which a seek is exact
_RAW = ("h264", "hevc")
_RESTART = 0.5  # seconds. A smaller step back is a fault of one stamp
_WORTH_SEEKING = 60  # frames
_latest = local()  # each thread's open video, so that the next frame needs no seek


@dataclass(eq=False)
class Video:
    source: File | str | Stream
    # These are known once it is open. An address may also name a whole file, which is not live.
    is_live: bool = False
    step: float = 0  # the usual seconds between frames

    @cached_property
    def digest(self) -> int:
        assert not isinstance(self.source, Stream), (
            "only `predict` takes one, and it hashes nothing"
        )
        with open_image(self.source) as file:
            return file.digest()

    def frames(self, *, threads: int = 0) -> Generator["Frame", None, None]:
        """All that can be read, and then an `UnreadableInputError` if that is not all of it."""
        length = self._length()
        with open_video(self.source) as container:
            stream = _video_of(container, threads)
            self.is_live = isinstance(self.source, Stream) and not container.duration
            kind = container.format.name
            rate = stream.guessed_rate if kind in _RAW else stream.average_rate
            self.step = 1 / float(rate or stream.guessed_rate or _USUAL_RATE)
            clock, damaged = _Clock(self.step), 0
            for packet in container.demux(stream):
                if isinstance(self.source, Stream) and self.source.stopped.is_set():
                    return
                if (packet.pos or 0) > length:
                    raise UnreadableInputError(f"the file is still growing; read {clock.time:g} s")
                try:
                    pictures = packet.decode()
                except pyav().FFmpegError:
                    pictures, damaged = [], damaged + 1
                for picture in pictures:
                    clock.advance(_stamp_of(picture, kind, stream))
                    damaged += picture.is_corrupt
                    if not picture.is_corrupt:
                        yield Frame(self, clock.count - 1, clock.time, picture.pts, picture)
            stated = _stated_seconds(container, stream)
        if not clock.count:
            raise UnreadableInputError("no frame of the video can be read")
        if clock.time + clock.step < stated - _LOST_SECONDS:
            raise UnreadableInputError(
                f"the video is cut short at {clock.time:g} s of {stated:g} s"
            )
        if damaged and not self.is_live:  # a stream is joined between two key frames
            raise UnreadableInputError(f"the video has {counted(damaged, 'damaged frame')}")

    def _length(self) -> float:
        file = None if isinstance(self.source, Stream) else as_file(self.source)
        return file.stat().st_size if isinstance(file, Path) and file.is_file() else math.inf

    def read_again(self, frame: "Frame") -> Any:
        key = self, os.getpid()  # a forked process must not share the open file
        own, number, pictures = vars(_latest).get("reading", (None, 0, ()))
        if own != key or not 0 < frame.number - number <= _WORTH_SEEKING:
            pictures = self._from(frame)
        _latest.reading = key, frame.number, pictures
        for number, picture in pictures:
            if number == frame.number:
                return picture
        raise UnreadableInputError("the video has changed since it was read")

    def _from(self, frame: "Frame") -> Generator[tuple[int, Any], None, None]:
        """The frames with their numbers, from this one or an earlier one on."""
        with open_video(self.source) as container:
            if frame.pts is not None and container.format.name.startswith(_INDEXED):
                container.seek(frame.pts, stream=(stream := _video_of(container, 1)))
                pictures = container.decode(stream)
                with suppress(pyav().FFmpegError):
                    found = next((one for one in pictures if (one.pts or 0) >= frame.pts), None)
                    if found is not None and found.pts == frame.pts:
                        yield from enumerate(chain([found], pictures), frame.number)
                        return
        yield from ((one.number, one.picture) for one in self.frames(threads=1))


def _video_of(container: Any, threads: int) -> Any:
    """With 0 `threads`, FFmpeg takes one for each core."""
    stream = container.streams.best("video")
    if stream.codec_context is None:
        raise UnreadableInputError("its codec is not supported")
    stream.thread_type, stream.thread_count = "AUTO", threads
    stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
    return stream


def _stamp_of(picture: Any, kind: str, stream: Any) -> float | None:
    """AVI stores only the times of decoding, and a raw stream none."""
    stamp = None if kind in _RAW else picture.dts if kind == "avi" else picture.pts
    return None if stamp is None else float(stamp * stream.time_base)


def _stated_seconds(container: Any, stream: Any) -> float:
    """Of the video alone, since the container may hold a longer sound. 0 if unknown."""
    if stream.duration and container.format.name.startswith(("mov", "avi")):
        return float(stream.duration * stream.time_base)
    if written := re.fullmatch(r"(\d+):(\d+):([\d.]+)", stream.metadata.get("DURATION", "")):
        hours, minutes, seconds = map(float, written.groups())
        return (
            3600 * hours
            + 60 * minutes
            + seconds
            - float((stream.start_time or 0) * stream.time_base)
        )
    return 0


@dataclass
class _Clock:
    """Seconds from the first frame. They go on rising where the stamps are missing or restart."""

    step: float
    time: float = 0
    count: int = 0
    _offset: float = 0

    def advance(self, stamp: float | None) -> None:
        expected = self.time + self.step if self.count else 0
        if stamp is not None and (not self.count or stamp + self._offset < self.time - _RESTART):
            self._offset = expected - stamp
        time = expected if stamp is None else stamp + self._offset
        self.time = round(max(time, self.time + 1e-3) if self.count else time, 6)
        self.count += 1


@dataclass(eq=False, slots=True)
class Frame(Excerpt):
    """Once it has let go of its picture, it reads that from the file again when asked."""

    video: Video
    number: int
    time: float
    pts: int | None
    picture: Any  # PyAV's

    @property
    def whole(self) -> Source:
        return b"" if isinstance(self.video.source, Stream) else self.video.source

    @property
    def size(self) -> tuple[int, int]:
        """Upright."""
        width, height = self.picture.width, self.picture.height
        return (height, width) if is_sideways(_orientation(self.picture)) else (width, height)

    def digest(self) -> int:
        return self.video.digest

    def decode(self, size: int, preprocessing: Preprocessing) -> Decoded:
        picture = self.video.read_again(self) if self.picture is None else self.picture
        scale = min(1, 2 * size / min(picture.width, picture.height))
        pixels = rgb_of(picture, round(scale * picture.width), round(scale * picture.height))
        return Decoded(Image.fromarray(pixels), _orientation(picture))

    def as_sample(self, whole: Sample) -> Sample:
        place = {"input": whole.name, "time": (time := round(self.time, 3))}
        name = part_name(whole.name, time, None)
        return Sample(name, self, whole.label, whole.group, self.number, place=place)


def rgb_of(picture: Any, width: int, height: int) -> Any:
    """Each thread has a converter of its own, since making one takes longer than using it."""
    if not hasattr(_latest, "converter"):
        _latest.converter = pyav().video.reformatter.VideoReformatter()
    return _latest.converter.reformat(
        picture, width, height, "rgb24", interpolation="BICUBIC", threads=1
    ).to_ndarray()


def _orientation(picture: Any) -> int:
    return _ORIENTATIONS.get(round(picture.rotation / 90) * 90 % 360, 1)


def period_of(frame: Frame, fps: float) -> int:
    """Some containers round their times to a millisecond."""
    return math.floor((frame.time + 1e-3) * fps)


def sampled(frames: Iterable[Frame], fps: float) -> Iterator[Frame]:
    """The first frame of each period."""
    latest = -1
    for frame in frames:
        if (period := period_of(frame, fps)) > latest:
            latest = period
            yield frame
