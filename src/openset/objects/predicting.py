"""From pictures and videos, through boxes and tracks, to predictions and drawings."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, cast

from openset.data.images.boxes.cutting import Cutout, fault_of, size_of
from openset.data.images.modality import Images
from openset.data.images.video.distinct import failing
from openset.data.images.video.frames import FPS, Video, period_of, sampled
from openset.data.images.video.opening import is_video
from openset.data.modality import Modality
from openset.data.sample import Sample
from openset.errors import OpenSetError, UnreadableInputError
from openset.objects.detector import MIN_SCORE, as_detector
from openset.objects.drawing import Drawing, check_drawing
from openset.objects.given_boxes import Given, boxes_by_input
from openset.objects.scenes import Rounds, Scene
from openset.objects.tracker import Tracker
from openset.prediction import Box, Prediction
from openset.runtime.cores import usable_cores
from openset.runtime.files import StrPath
from openset.runtime.messages import counted, log

Predict = Callable[[Iterable[Sample]], Iterator[Prediction]]
GivenBoxes = Mapping[Sample, Sequence[Given]]


@dataclass(frozen=True)
class Options:
    """`Predictor.predict` explains them."""

    boxes: Any = None
    detector: Any = None
    min_score: float | None = None
    fps: float | None = None
    draw: StrPath | None = None
    force: bool = False

    def __post_init__(self) -> None:
        if self.boxes is not None and self.detector is not None:
            raise OpenSetError("give boxes or a detector, not both")
        if self.min_score is not None and not (self.has_boxes and 0 <= self.min_score <= 1):
            raise OpenSetError("a least score lies between 0 and 1, and needs boxes or a detector")
        if self.fps is not None and not 0 < self.fps < math.inf:
            raise OpenSetError(f"fps is a number of frames a second above 0, not {self.fps}")

    @property
    def has_boxes(self) -> bool:
        return self.boxes is not None or self.detector is not None

    @property
    def least_score(self) -> float:
        default = 0 if self.detector is None else MIN_SCORE
        return default if self.min_score is None else self.min_score


@dataclass
class ScenePredictor:
    predict: Predict
    modality: Modality
    options: Options
    device: str  # for a detector

    def stream(self, given_inputs: Any, data_root: Path) -> Iterator[Prediction]:
        options, given = self.options, None
        inputs: Iterable[Sample] = self.modality.read_footage(given_inputs, data_root)
        if not self.modality.has_pixels:
            if options.has_boxes or options.fps or options.draw:
                raise OpenSetError("this model takes a table, which has no boxes or frames to draw")
            return self.predict(inputs)
        if options.draw:
            check_drawing(Path(options.draw), [given_inputs, options.boxes], force=options.force)
        if options.detector is not None:
            self._detect([])  # one that cannot be loaded is refused before any output
        if options.has_boxes:
            inputs = _whole_pictures(inputs)
        if options.boxes is not None:
            given = boxes_by_input(options.boxes, inputs := list(inputs))
            inputs = [one for one in inputs if given.get(one)]
        return self._predictions(inputs, given)

    def _predictions(
        self, inputs: Iterable[Sample], given: GivenBoxes | None
    ) -> Iterator[Prediction]:
        options = self.options
        with ThreadPoolExecutor(usable_cores()) as pool:
            drawing = Drawing(Path(options.draw), pool) if options.draw else None
            for video, run in runs_of(inputs):
                if video:
                    scenes = self._frames(video, None if given is None else given[video])
                    yield from self._in_rounds(scenes, drawing, pool)
                elif drawing or options.detector is not None:
                    yield from self._in_rounds(self._stills(run, given), drawing, pool)
                elif given is not None:
                    yield from self.predict(
                        chain.from_iterable(map(Scene.samples, self._stills(run, given)))
                    )
                else:
                    yield from self.predict(run)

    def _stills(self, run: Iterable[Sample], given: GivenBoxes | None) -> Iterator[Scene]:
        for picture, own in groupby(
            run, lambda s: s.source.picture if isinstance(s.source, Cutout) else s
        ):
            if isinstance(picture, Sample):
                boxes = None if given is None else self._kept(given[picture])
                yield Scene(picture, size_of(picture.source), boxes)
            else:  # the input gave the boxes
                cutouts = list(own)
                yield Scene(
                    _whole_of(cutouts[0]), picture.size, [one.source.box for one in cutouts]
                )

    def _frames(self, video: Sample, given: Sequence[Given] | None) -> Iterator[Scene]:
        if given is None:
            yield from scenes_of(video, self.options.fps or FPS)
            return
        # Without `fps`, the boxes say which frames count.
        by_number, latest = given[0].frame is not None, -1
        waiting = deque(sorted(given, key=lambda one: (one.frame if by_number else one.time) or 0))
        for scene in scenes_of(video, None):
            if not (frame := scene.frame):
                yield scene
                continue
            now, due = frame.number if by_number else frame.time + frame.video.step / 2, []
            while waiting and ((waiting[0].frame if by_number else waiting[0].time) or 0) <= now:
                due.append(waiting.popleft())
            period = period_of(frame, self.options.fps) if self.options.fps else frame.number
            if period > latest and (due or not self.options.fps):
                latest = period
                yield replace(scene, boxes=self._kept(due))
        if waiting:
            log.warning("%s ends before %s.", video.name, counted(len(waiting), "box"))

    def _in_rounds(
        self, scenes: Iterator[Scene], drawing: Drawing | None, pool: Executor
    ) -> Iterator[Prediction]:
        tracker, rounds = Tracker(), Rounds(scenes)
        try:
            with closing(iter(rounds)) as each:
                for some in each:
                    if drawing or self.options.detector is not None:
                        steps = cast(Images, self.modality).preprocessing
                        list(pool.map(partial(Scene.decode, preprocessing=steps), some))
                    self._detect([scene for scene in some if scene.picture])
                    self._judge(some, tracker)
                    if drawing:
                        drawing.add(some)
                    yield from (one for scene in some for one in scene.predictions)
        finally:
            if drawing:
                drawing.end_video()
        if rounds.dropped:
            log.info("Dropped %s to keep up.", counted(rounds.dropped, "frame"))

    def _detect(self, scenes: Sequence[Scene]) -> None:
        if self.options.detector is None:
            return
        detect = as_detector(self.options.detector, self.device, self.options.least_score)
        for scene, found in zip(
            scenes, detect([s.picture for s in scenes if s.picture]), strict=True
        ):
            # Nobody can mend a detector's tiny box, so it is no error.
            scene.boxes = [b for b in self._kept(found) if not fault_of(b, scene.size or (0, 0))]

    def _judge(self, scenes: Sequence[Scene], tracker: Tracker) -> None:
        samples = [scene.samples() for scene in scenes]
        predictions = iter(list(self.predict([*chain.from_iterable(samples)])))
        for scene, own in zip(scenes, samples, strict=True):
            scene.predictions = list(islice(predictions, len(own)))
            if scene.frame and scene.boxes is not None:
                boxes = {
                    row: p.box for row, p in enumerate(scene.predictions) if p.box and not p.error
                }
                tracks = tracker.follow(scene.frame.time, [*boxes.values()])
                for row, track in zip(boxes, tracks, strict=True):
                    scene.predictions[row] = scene.predictions[row].placed(track=track)

    def _kept(self, boxes: Iterable[Given]) -> list[Box]:
        least = self.options.least_score
        return [one.box for one in boxes if one.score is None or not least or one.score >= least]


def runs_of(inputs: Iterable[Sample]) -> Iterator[tuple[Sample | None, Iterator[Sample]]]:
    """Each video by itself, and with None the still pictures between the videos."""
    return groupby(inputs, lambda one: one if is_video(one.source) else None)


def scenes_of(video: Sample, fps: float | None) -> Iterator[Scene]:
    """The last scene cannot be read, if the video is damaged."""
    try:
        if video.box:
            raise UnreadableInputError("give a video as the input, and its boxes with --boxes")
        with closing(Video(video.source).frames()) as frames:
            for frame in sampled(frames, fps) if fps else frames:
                yield Scene(frame.as_sample(video), frame.size)
    except UnreadableInputError as error:
        yield Scene(failing(video, str(error)), None)


def parts_of(inputs: Iterable[Sample], fps: float | None) -> Iterator[Iterable[Sample]]:
    """Still pictures and sampled frames, in parts that must be used one after the other."""
    for video, run in runs_of(inputs):
        if not video:
            yield run
            continue
        for scenes in Rounds(scenes_of(video, fps or FPS)):
            yield [scene.whole for scene in scenes]
            for frame in filter(None, (scene.frame for scene in scenes)):
                frame.picture = None


def _whole_pictures(inputs: Iterable[Sample]) -> Iterator[Sample]:
    """Boxes that come with the inputs give way to those that the user asked for."""
    seen = set()
    for one in inputs:
        if not isinstance(one.source, Cutout):
            yield one
        elif one.source.picture not in seen:
            seen.add(one.source.picture)
            yield _whole_of(one)


def _whole_of(cutout: Sample) -> Sample:
    assert cutout.place
    return Sample(cutout.place["input"], cutout.source.picture.source)
