"""Writes pictures and videos with their boxes and names on them."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from functools import cache
from importlib.util import find_spec
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from PIL import Image, ImageDraw, ImageFont

from openset.data.folders import unique_name
from openset.data.images.video.opening import pyav
from openset.objects.scenes import Scene
from openset.objects.spans import Spans
from openset.outputs import check_apart, check_no_input_in, check_output_folder
from openset.prediction import Box, Prediction
from openset.runtime.files import atomic_write
from openset.runtime.messages import printable, shortened

# Blue and orange can be told apart with any kind of colour blindness.
KNOWN, UNKNOWN = (21, 96, 196), (214, 76, 0)
_LEAST_SIDE = 320  # a smaller picture is enlarged, so that a name fits on it
_MILLISECOND = Fraction(1, 1000)


class Caption(NamedTuple):
    box: Box | None
    text: str
    is_unknown: bool


def check_drawing(folder: Path, inputs: Sequence[Any], *, force: bool) -> None:
    """A drawing has the name of its input, so it must not lie beside any."""
    check_apart(folder, inputs)
    if folder.is_dir():
        check_no_input_in(folder, inputs)
    check_output_folder(folder, {}, force=force, inputs=inputs)


def drawn(picture: Image.Image, captions: Sequence[Caption]) -> Image.Image:
    scale = -(-_LEAST_SIDE // max(picture.size))
    picture = picture.resize((scale * picture.width, scale * picture.height))
    pen, font = ImageDraw.Draw(picture), _font(size := max(12, max(picture.size) // 55))
    line = max(2, size // 7)
    captions = sorted(captions, key=lambda one: one.is_unknown)
    for box, _, is_unknown in captions:
        if box:
            edges = [scale * edge for edge in box]
            pen.rectangle(edges, None, UNKNOWN if is_unknown else KNOWN, line * (1 + is_unknown))
    for box, text, is_unknown in (one for one in captions if one.text):  # over all the lines
        left, top = (scale * box[0], scale * box[1]) if box else (0, 0)
        width, height = font.getlength(text) + 2 * line, 1.2 * size + line
        left, top = max(0, min(left, picture.width - width)), max(0, top - height)
        pen.rectangle((left, top, left + width, top + height), UNKNOWN if is_unknown else KNOWN)
        pen.text((left + line, top + line / 2), text, "white", font)
    picture.info = {}  # it is upright and in sRGB now, and should not say where it was taken
    return picture


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's, which has more scripts than Pillow's own."""
    package = find_spec("matplotlib")
    assert package and package.origin
    return ImageFont.truetype(
        Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size
    )


class Drawing:
    def __init__(self, folder: Path, pool: Executor) -> None:
        self._folder, self._pool, self._spans = folder, pool, Spans()
        self._taken: set[str] = set()
        self._film = ExitStack()
        self._write_frame: Any = None

    def add(self, scenes: Sequence[Scene]) -> None:
        jobs = []
        for scene in scenes:
            captions = [self._caption(one) for one in scene.predictions if not one.error]
            if scene.picture:
                path = None if scene.frame else self._path(scene.whole.name, ".jpg")
                jobs.append((scene, self._pool.submit(_draw, scene.picture, captions, path)))
        for scene, job in jobs:
            picture = job.result()
            if scene.frame and scene.whole.place:
                if not self._write_frame:
                    path = self._path(scene.whole.place["input"], ".mp4")
                    self._write_frame = self._film.enter_context(_filming(path, picture.size))
                self._write_frame(picture, scene.frame.time)

    def end_video(self) -> None:
        self._write_frame = None
        self._spans.finish()
        self._film.close()

    def _caption(self, one: Prediction) -> Caption:
        """A track shows the verdict of its frames so far."""
        label, number = one.label, ""
        if one.track is not None:
            self._spans.add(one)
            label, number = self._spans.label_so_far(one.track), f"{one.track}: "
        return Caption(one.box, number + printable(shortened(label or "unknown")), label is None)

    def _path(self, name: str | int, suffix: str) -> Path:
        stem = PurePath(str(name)).stem.replace(":", "-")
        return self._folder / unique_name(stem + suffix, self._taken)


def _draw(picture: Image.Image, captions: Sequence[Caption], path: Path | None) -> Image.Image:
    picture = drawn(picture, captions)
    if path:
        with atomic_write(path) as out:
            picture.save(out, "JPEG", quality=90)
    return picture


@contextmanager
def _filming(path: Path, size: tuple[int, int]) -> Iterator[Any]:
    """Gives a function that adds a picture at a time in seconds."""
    av = pyav()
    with atomic_write(path) as out, av.open(out, "w", format="mp4") as container:
        stream = container.add_stream(
            "libx264", options={"preset": "veryfast", "crf": "21", "bf": "0"}
        )
        stream.width, stream.height = (side + side % 2 for side in size)  # H.264 needs even sides
        stream.pix_fmt, stream.codec_context.time_base = "yuv420p", _MILLISECOND
        latest = -1

        def write(picture: Image.Image, time: float) -> None:
            nonlocal latest
            frame = av.VideoFrame.from_image(picture)
            frame.pts = latest = max(round(time / _MILLISECOND), latest + 1)
            frame.time_base = _MILLISECOND
            container.mux(stream.encode(frame))

        yield write
        container.mux(stream.encode())
