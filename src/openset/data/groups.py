"""Which examples must stay together: those that the user named as a group, and each burst.

A group's number comes from its name or its content, so it is the same in every later command, and
the name itself need not be stored.
"""

import hashlib
from collections.abc import Sequence

import numpy as np

from openset.data.bursts import find_bursts
from openset.data.sample import Array
from openset.data.survey import Picture

UNNAMED = 0


def named_groups(names: Sequence[str]) -> Array:
    """The number of each name, or `UNNAMED` for an empty one."""
    return np.array([_number(name) if name else UNNAMED for name in names], dtype=np.int64)


def find_groups(
    pictures: Sequence[Picture], labels: Array, cut: float, embeddings: Array | None = None
) -> Array:
    """A group number for each picture. Without embeddings, bursts are found from the pixels."""
    groups = named_groups([picture.sample.group for picture in pictures])
    if (rows := np.flatnonzero(groups == UNNAMED)).size:
        unnamed = [pictures[row] for row in rows.tolist()]
        if embeddings is not None and len(rows) < len(pictures):
            embeddings = embeddings[rows]
        thumbnails = np.stack([picture.thumbnail for picture in unnamed])
        bursts = find_bursts(labels[rows], cut, embeddings=embeddings, thumbnails=thumbnails)
        groups[rows] = burst_groups(unnamed, bursts)
    return groups


def burst_groups(pictures: Sequence[Picture], bursts: Array) -> Array:
    """A burst takes the hash of its first picture as its number."""
    firsts = np.unique(bursts, return_index=True)[1]
    return np.array([picture.pixel_digest for picture in pictures], dtype=np.int64)[firsts[bursts]]


def _number(name: str) -> int:
    digest = hashlib.sha256(name.encode("utf-8", "surrogatepass")).digest()
    return int.from_bytes(digest[:8], "big", signed=True)
