"""One input, wherever it came from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from PIL import Image

Array = NDArray[Any]
Source = Path | Image.Image | Array


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    name: str | int
    source: Source
    label: str = ""
    group: str = ""
