"""One input, wherever it came from, and what it is recognised by."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from openset.prediction import Box, Prediction

Array = NDArray[Any]
NEW = -1  # in place of the row of a sample's original
# From a fixed camera all pictures are close, so a copy must be much nearer its original than the
# fourth nearest picture. Not the second: the data may hold a few copies itself.
RIVAL = 4


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """Its identity is the content of its source, and the frame and box within that."""

    name: str | int
    source: Any  # only its modality looks inside
    label: str = ""
    group: str = ""
    frame: int | None = None  # of a video, counted from 0
    box: Box | None = None
    # Of a frame or a box, whose name also holds its place: the fields that its prediction gets.
    place: Mapping[str, Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Several times faster than the default for a frozen class."""
        part = self.frame, self.box, self.place
        return Sample, (self.name, self.source, self.label, self.group, *part)

    def digest(self, of_source: int) -> int:
        """The hash that models store and the cache is keyed by. A whole source keeps its own."""
        if self.frame is None and self.box is None:
            return of_source
        place = [-1 if self.frame is None else self.frame, *(self.box or ())]
        return digest_of_array(np.array(place, "<f8"), str(of_source))

    def placed(self, prediction: Prediction) -> Prediction:
        return prediction.placed(**self.place) if self.place else prediction

    def with_values(self, values: Array) -> Self:
        """With decoded values as its source. Those are of its frame and box already."""
        return replace(self, source=values, frame=None, box=None)


@dataclass(slots=True)
class Checked:
    """A sample that was read once, and found to be usable."""

    sample: Sample
    digests: list[int]  # hashes of its content, and of every exact copy's
    pixel_digest: int  # of a picture as the network sees it; otherwise 0
    values: Array | None = None  # as `Modality.read` gives them, where they are kept in memory

    @classmethod
    def fingerprints_of(cls, samples: Sequence[Self]) -> Array:
        """A row for each sample, near that of an inexact copy; empty where there are none."""
        return np.empty((len(samples), 0), np.float32)

    @classmethod
    def edited_from(cls, samples: Sequence[Self], fingerprints: Array) -> list[int]:
        """For each sample, the row of the fingerprint that it is an edited copy of, or `NEW`."""
        return [NEW] * len(samples)


def fingerprints_of(samples: Sequence[Checked]) -> Array:
    """Of one or more samples of one modality."""
    return samples[0].fingerprints_of(samples)


def digest_of_array(values: Array, details: str = "") -> int:
    layout = f"{values.shape}{values.dtype.str}{details}".encode()
    digest = hashlib.sha256(layout)
    digest.update(values.tobytes())
    return as_digest(digest.digest())


def as_digest(sha256: bytes) -> int:
    """The first 64 bits, which is what a model file stores."""
    return int.from_bytes(sha256[:8], "big", signed=True)
