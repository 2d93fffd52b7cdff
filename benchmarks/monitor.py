"""Does the service's Monitor name the right cause, and see when the inputs are normal again?"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from sklearn.datasets import load_digits

import openset
from benchmarks.shared.data import Setup, percent
from benchmarks.shared.figures import REPOSITORY, Row
from benchmarks.shared.internals import Observation, new_tracker, observe

_STREAMS, _POOL, _STEP = 20, 150, 10
# How each spoils a picture, and the changes that Monitor may rightly name for that.
_SPOILERS: dict[str, tuple[Callable[[Image.Image], Image.Image], set[str]]] = {
    "Dark": (lambda picture: ImageEnhance.Brightness(picture).enhance(0.1), {"darker"}),
    "Blurred": (
        lambda picture: picture.filter(ImageFilter.GaussianBlur(max(1, picture.width / 50))),
        {"blurred"},
    ),
    "Inverted": (ImageOps.invert, {"darker", "brighter", "tinted", "camera"}),
}
Stream = list[Observation]


def states(setup: Setup) -> Iterator[Row]:
    """A stream has 300 known test images, 200 changed ones, and 100 known ones again, drawn with
    replacement. Dark is a tenth of the brightness, and the blur's radius is a fiftieth of the width
    or one pixel. A cause is right if it is "darker", "blurred" or "new class" as the case is, and
    for inverted pictures a change of camera, brightness or colour. The other columns are shares of
    the alarms, and "Right" is of the named causes. An unchanged stream has 1,000 images. Each
    figure is for 20 streams of each of three splits, or 60 streams on the shipped digits model."""
    for data in ("Grocery", "Signs"):
        for split in setup.splits(data)[:3]:
            unknown = [split.files("test", [name]) for name in split.unknown]
            known = split.files("test", split.known)
            yield from stream_rows(data, split.train(), known, unknown, split.seed)
    model, digits = openset.load(REPOSITORY / "checkpoints/digits.ckpt"), load_digits()
    pictures = [Image.fromarray((255 / 16 * one).round().astype(np.uint8)) for one in digits.images]
    unseen = [int(p.input) for p in openset.evaluate(model, "builtin:digits").predictions]
    new = [[pictures[row] for row in unseen if digits.target[row] == n] for n in range(6, 10)]
    old = [pictures[row] for row in unseen if digits.target[row] < 6]
    for seed in setup.seeds(3):
        yield from stream_rows("Digits", model, old, new, seed)


def stream_rows(
    data: str, model: Any, known: Sequence[Any], unknown: Sequence[Sequence[Any]], seed: int
) -> Iterator[Row]:
    rng, normal = np.random.default_rng(seed), observe(model, known, looks=True)
    some = [_opened(one) for one in known[:: 1 + len(known) // _POOL]]
    new = [observe(model, of_class, looks=True) for of_class in unknown]
    spoiled = {
        title: observe(model, [*map(spoil, some)], looks=True)
        for title, (spoil, _) in _SPOILERS.items()
    }

    def draw(pool: Stream, count: int) -> Stream:
        return [pool[row] for row in rng.integers(len(pool), size=count)]

    outcomes: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(_STREAMS):
        changed = {title: draw(pool, 200) for title, pool in spoiled.items()}
        changed["Only a new class"] = draw(new[rng.integers(len(new))], 200)
        changed["A third are new"] = draw(draw(normal, 400) + changed["Only a new class"], 200)
        for title, middle in changed.items():
            right = _SPOILERS[title][1] if title in _SPOILERS else {"new-class"}
            for column, held in _follow(model, draw(normal, 300), middle, draw(normal, 100), right):
                outcomes[title][column].append(held)
        outcomes["Unchanged"]["Alarms"].append(bool(new_tracker(model).advance(draw(normal, 1000))))
    yield from _rows(data, outcomes)


def _follow(
    model: Any, before: Stream, changed: Stream, after: Stream, right: set[str]
) -> Iterator[tuple[str, bool]]:
    (tracker := new_tracker(model)).advance(before)
    tracker.advance(changed)
    yield "Alarms", (alarm := tracker.condition).state == "changed"
    if alarm.state == "changed":
        yield "Named", alarm.cause != "unclear"
        if alarm.cause != "unclear":
            yield "Right", (alarm.change or alarm.cause) in right
        for start in range(0, len(after), _STEP):
            tracker.advance(after[start : start + _STEP])
        yield "Recovered", tracker.condition.state == "recovered"


def _rows(data: str, outcomes: Mapping[str, Mapping[str, list[bool]]]) -> Iterator[Row]:
    """A row for each stream, so that a share is of all three splits' streams together."""
    for title, columns in outcomes.items():
        for column, values in columns.items():
            for value in values:
                yield {"Data": data, "Stream": title, **percent({column: value})}


def _opened(source: Any) -> Image.Image:
    if isinstance(source, Image.Image):
        return source
    with Image.open(source) as picture:
        return picture.convert("RGB")
