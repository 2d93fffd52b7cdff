"""One input, wherever it came from, and what it is recognised by."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from numpy.typing import NDArray

Array = NDArray[Any]
NEW = -1  # in place of the row of a sample's original
# From a fixed camera all pictures are close, so a copy must be much nearer its original than the
# fourth nearest picture. Not the second: the data may hold a few copies itself.
RIVAL = 4


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    name: str | int
    source: Any  # only its modality looks inside
    label: str = ""
    group: str = ""


@dataclass
class Checked:
    """A sample that was read once, and found to be usable."""

    sample: Sample
    digests: list[int]  # hashes of its content, and of every exact copy's
    pixel_digest: int  # of a picture as the network sees it; otherwise 0
    fingerprint: Array  # near that of an inexact copy; empty where there are none
    values: Array | None = None  # as `Modality.read` gives them, where they are kept in memory

    @classmethod
    def edited_from(cls, samples: Sequence[Self], fingerprints: Array) -> list[int]:
        """For each sample, the row of the fingerprint that it is an edited copy of, or `NEW`."""
        return [NEW] * len(samples)


def digest_of_array(values: Array, details: str = "") -> int:
    layout = f"{values.shape}{values.dtype.str}{details}".encode()
    digest = hashlib.sha256(layout)
    digest.update(values.tobytes())
    return as_digest(digest.digest())


def as_digest(sha256: bytes) -> int:
    """The first 64 bits, which is what a model file stores."""
    return int.from_bytes(sha256[:8], "big", signed=True)
