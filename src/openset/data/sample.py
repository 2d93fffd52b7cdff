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


@dataclass
class Signature:
    """What an example is recognised by when it comes again."""

    digests: list[int]  # of its content, and of every exact copy's
    pixel_digest: int  # of the pixels as the network sees them; 0 for a row of a table
    fingerprint: Array  # empty for a row of a table
