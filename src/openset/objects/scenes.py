"""A scene is a picture or a frame with its boxes. Scenes go through in rounds of bounded size."""

import time
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from threading import Condition, Thread

from PIL import Image

from openset.data.images.boxes.cutting import cutouts_of
from openset.data.images.preprocessing import Preprocessing
from openset.data.images.reading import read_upright
from openset.data.images.video.distinct import failing
from openset.data.images.video.frames import Frame
from openset.data.sample import Sample
from openset.errors import UnreadableInputError
from openset.prediction import Box, Prediction

_MOST_PIXELS = 2**26  # of the scenes that wait, and so of a round
_MOST_SCENES = 1024
_ROUND_SECONDS = 0.5  # so that rows come steadily, and a live source is not far ahead of them


@dataclass
class Scene:
    whole: Sample
    size: tuple[int, int] | None  # None where it cannot be read
    boxes: list[Box] | None = None  # None where the whole gets the verdict
    picture: Image.Image | None = None  # only where a detector or the drawing needs it
    predictions: list[Prediction] = field(default_factory=list)

    @property
    def frame(self) -> Frame | None:
        return self.whole.source if isinstance(self.whole.source, Frame) else None

    @property
    def pixels(self) -> int:
        return self.size[0] * self.size[1] if self.size else 0

    def decode(self, preprocessing: Preprocessing) -> None:
        try:
            self.picture = read_upright(self.whole.source, preprocessing)
        except UnreadableInputError as error:
            self.whole = failing(self.whole, str(error))

    def samples(self) -> list[Sample]:
        if self.boxes is None:
            return [self.whole]
        # A picture that is decoded already is not decoded again.
        whole = replace(self.whole, source=self.picture) if self.picture else self.whole
        return cutouts_of(whole, self.boxes, self.size)


class Rounds:
    """Reads scenes on a thread of its own. It drops a live source's oldest to keep up."""

    def __init__(self, scenes: Iterator[Scene]) -> None:
        self.dropped = 0
        self._waiting: deque[Scene] = deque()
        self._changed, self._pixels, self._size = Condition(), 0, 1
        self._has_ended = self._is_closed = False
        self._error: BaseException | None = None
        self._thread = Thread(target=self._read, args=[scenes], daemon=True)

    def __iter__(self) -> Generator[list[Scene], None, None]:
        self._thread.start()
        try:
            while scenes := self._next_round():
                start = time.perf_counter()
                yield scenes
                fitting = len(scenes) * _ROUND_SECONDS / max(time.perf_counter() - start, 1e-6)
                self._size = min(int(fitting) + 1, 2 * self._size, _MOST_SCENES)
        finally:
            with self._changed:
                self._is_closed = True
                self._changed.notify_all()
            self._thread.join()  # FFmpeg must not be at work when Python exits
        if self._error:
            raise self._error

    def _next_round(self) -> list[Scene]:
        with self._changed:
            self._changed.notify_all()  # a round may have become larger
            self._changed.wait_for(
                lambda: self._has_ended or self._is_full() or any(map(_is_live, self._waiting))
            )
            scenes = [self._take() for _ in range(min(self._size, len(self._waiting)))]
            self._changed.notify_all()
        return scenes

    def _read(self, scenes: Iterator[Scene]) -> None:
        try:
            for scene in scenes:
                with self._changed:
                    while self._is_full() and _is_live(scene) and self._take():
                        self.dropped += 1
                    self._changed.wait_for(lambda: self._is_closed or not self._is_full())
                    if self._is_closed:
                        return
                    self._waiting.append(scene)
                    self._pixels += scene.pixels
                    self._changed.notify_all()
        except BaseException as error:
            self._error = error
        finally:
            with self._changed:
                self._has_ended = True
                self._changed.notify_all()

    def _is_full(self) -> bool:
        return len(self._waiting) >= self._size or self._pixels >= _MOST_PIXELS

    def _take(self) -> Scene:
        self._pixels -= self._waiting[0].pixels
        return self._waiting.popleft()


def _is_live(scene: Scene) -> bool:
    return scene.frame is not None and scene.frame.video.is_live
