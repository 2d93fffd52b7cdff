"""The speed of boxes and of frames, and the memory that a long video takes."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import av
from PIL import Image

import openset
from benchmarks.shared.data import Setup
from benchmarks.shared.detection_data import EDGES, bccd
from benchmarks.shared.figures import REPOSITORY, Row
from benchmarks.shared.timing import python, timed

_CLIPS = {"Cars": "videos/car-detection.mp4", "Bottles": "videos/bottle-detection.mp4"}


def speed(setup: Setup) -> Iterator[Row]:
    """The default backbone predicts the 945 boxes of BCCD's test part, and five frames a second of
    each clip. It also predicts the same crops and frames as JPEG files. The cars have 12.5 frames a
    second at 768 x 432, and the bottles 30 at 640 x 360. A rate is the best of three runs."""
    model, records = openset.train(setup.root / "signs"), bccd(setup.root, "test")
    crops = (Image.open(one["path"]).crop(tuple(one[e] for e in EDGES)) for one in records)
    cases: dict[str, tuple[Any, Any]] = {"Boxes": (records, crops)}
    for title, name in _CLIPS.items():
        clip = setup.root / name
        times = {one.time for one in model.predict(clip)}
        cases[f"Frames, {title.lower()}"] = clip, _frames(clip, times)
    for title, (inputs, pictures) in cases.items():
        with TemporaryDirectory() as folder:
            for number, picture in enumerate(pictures):
                picture.save(Path(folder) / f"{number}.jpg", quality=90)
            runs = [[timed(model.predict, given) for given in (inputs, folder)] for _ in range(3)]
        ours, files = (
            max(len(rows) / took for rows, took in own) for own in zip(*runs, strict=True)
        )
        rates = {"A second": ours, "As files": files, "Share of that": 100 * ours / files}
        yield {"Inputs": title, **rates}


def _frames(clip: Path, times: set[float | None]) -> Iterator[Image.Image]:
    with av.open(str(clip)) as container:
        frames: Iterator[Any] = container.decode(video=0)
        start = None
        for frame in frames:
            start = frame.time if start is None else start
            if round(frame.time - start, 3) in times:
                yield frame.to_image()


def memory(setup: Setup) -> Iterator[Row]:
    """`openset predict` runs the shipped digits model on the clip of cars, which is looped. The
    times include the start of Python."""
    run = partial(python, "-m", "openset", "predict", REPOSITORY / "checkpoints/digits.ckpt")
    with TemporaryDirectory() as folder:
        for minutes in (1, 10, 60):
            _loop(setup.root / _CLIPS["Cars"], path := Path(folder) / "long.mp4", 2 * minutes)
            seconds, peak = run(path, "-o", Path(folder) / f"{minutes}.csv")
            yield {
                "Minutes": str(minutes),
                "Seconds": seconds,
                "Peak memory, MB": round(1000 * peak),
            }


def _loop(clip: Path, target: Path, times: int) -> None:
    with av.open(str(clip)) as source, av.open(str(target), "w") as out:
        stream = source.streams.video[0]
        copy = out.add_stream_from_template(stream)
        for turn in range(times):
            source.seek(0)
            for packet in source.demux(stream):
                if packet.pts is not None and packet.dts is not None:
                    shift = turn * (stream.duration or 0)
                    packet.pts, packet.dts, packet.stream = (
                        packet.pts + shift,
                        packet.dts + shift,
                        copy,
                    )
                    out.mux(packet)
