"""One input, wherever it came from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Array = NDArray[Any]


@dataclass(frozen=True, slots=True, eq=False)
class Record:
    """A row of a feature table."""

    vector: Array = field(default_factory=lambda: np.empty(0, np.float32))
    error: str | None = None
    columns: Sequence[Array] = ()  # the whole table's features before scaling, shared by its rows
    row: int = 0


Source = Path | Image.Image | Array | Record


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    name: str | int
    source: Source
    label: str = ""
    group: str = ""
