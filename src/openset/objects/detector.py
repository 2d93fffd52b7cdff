"""Finds boxes with somebody else's detector. Its classes are not used."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from PIL import Image

from openset.objects.given_boxes import Given, as_given

MIN_SCORE = 0.5
Detect = Callable[[Sequence[Image.Image]], list[list[Given]]]


def as_detector(detector: Any, device: str, min_score: float) -> Detect:
    if callable(detector):
        return lambda pictures: [as_given(detector(picture)) for picture in pictures]
    return partial(_from_hub(str(detector), device).detect, min_score=min_score)


@lru_cache(maxsize=1)
def _from_hub(name: str, device: str) -> Any:
    from openset.objects.hub_detector import HubDetector

    return HubDetector(name, device)
