"""A video as examples: its most different frames, which form one group."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from openset.data.images.layouts.paths import could_be_image
from openset.data.images.preprocessing import MAX_CONTRAST
from openset.data.images.video.frames import FPS, Frame, Video, rgb_of, sampled
from openset.data.images.video.opening import Stream, is_video
from openset.data.sample import Array, Sample
from openset.errors import OpenSetError, UnreadableInputError
from openset.runtime.cores import usable_cores
from openset.runtime.messages import counted, log, progress

MOST_FRAMES = 20  # a judgement: one video is one observation, however many frames it gives
_SIDE = 24
_LEAST_CHANGE = 2  # grey levels, as a root mean square. Below that, noise is all that differs


def with_distinct_frames(samples: Sequence[Sample]) -> list[Sample]:
    """For labelled data. A live photo's clip shows that photo again, and is left out."""
    if not (videos := {sample for sample in samples if is_video(sample.source)}):
        return list(samples)
    stills = (str(one.name) for one in samples if one not in videos)
    stems = {name.rpartition(".")[0] for name in stills if could_be_image(name)}
    wanted = [s for s in samples if s in videos and str(s.name).rpartition(".")[0] not in stems]
    if twins := len(videos) - len(wanted):
        log.info("Left out %s with the name of a picture.", counted(twins, "video"))
    frames_of, cores = {}, usable_cores()
    read = partial(distinct_frames, threads=max(1, cores // max(1, len(wanted))))
    with progress("Reading videos", len(wanted)) as advance, ThreadPoolExecutor(cores) as pool:
        for video, frames in zip(wanted, pool.map(read, wanted), strict=True):
            frames_of[video] = frames
            advance(1)
    return [*chain.from_iterable(frames_of.get(s, []) if s in videos else [s] for s in samples)]


def frames_for_videos(samples: Iterable[Sample]) -> Iterator[Sample]:
    for sample in samples:
        yield from distinct_frames(sample) if is_video(sample.source) else [sample]


def distinct_frames(sample: Sample, threads: int = 0) -> list[Sample]:
    """A video with no usable frame gives one sample, whose reading fails with the cause."""
    if isinstance(sample.source, Stream):
        raise OpenSetError(f"only `predict` takes a camera or a stream, such as {sample.name}")
    if sample.box:
        return [failing(sample, "only `predict --boxes` takes boxes in a video")]
    video, frames, thumbnails = Video(sample.source), list[Frame](), []
    try:
        for frame in sampled(video.frames(threads=threads), FPS):
            thumbnail, frame.picture = rgb_of(frame.picture, _SIDE, _SIDE).copy(), None
            # A fade to black differs most from all other frames, and is no example of anything.
            if np.ptp(thumbnail, axis=(0, 1)).max() > MAX_CONTRAST:
                frames.append(frame)
                thumbnails.append(thumbnail.ravel())
    except UnreadableInputError as error:
        if not frames:
            return [failing(sample, str(error))]
        log.warning("%s: %s.", sample.name, error)
    if not frames:
        return [failing(sample, "all its frames are blank")]
    whole = replace(sample, group=sample.group or f"video {video.digest}")
    return [frames[row].as_sample(whole) for row in _farthest_apart(np.array(thumbnails, "f"))]


def _farthest_apart(thumbnails: Array) -> list[int]:
    """The most typical row, and then each time the row that is farthest from all before."""

    def distances_to(row: Array) -> Array:
        return np.asarray(np.sqrt(np.square(thumbnails - row).mean(1)))

    chosen = [int(distances_to(thumbnails.mean(0)).argmin())]
    gaps = distances_to(thumbnails[chosen[0]])
    while len(chosen) < MOST_FRAMES and gaps.max() >= _LEAST_CHANGE:
        chosen.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, distances_to(thumbnails[chosen[-1]]))
    return sorted(chosen)


def failing(sample: Sample, cause: str) -> Sample:
    return replace(sample, source=partial(_fail, cause), box=None)


def _fail(cause: str) -> bytes:
    raise UnreadableInputError(cause)
