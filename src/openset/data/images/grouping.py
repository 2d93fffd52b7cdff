"""Groups the pictures that must stay on one side of a split: named groups, and bursts."""

from collections.abc import Sequence

import numpy as np

from openset.data.images.bursts import find_bursts, find_bursts_of_few
from openset.data.images.bursts.rules import RULES
from openset.data.images.checking import CheckedImage
from openset.data.modality import Hints
from openset.data.sample import Array
from openset.data.splits import UNNAMED, named_groups


def group_pictures(
    pictures: Sequence[CheckedImage], labels: Array, cut: float, hints: Hints
) -> Array:
    groups = named_groups([picture.sample.group for picture in pictures])
    if not (rows := np.flatnonzero(groups == UNNAMED)).size:
        return groups

    def number(rows: Array, bursts: Array) -> None:
        """A burst takes the hash of its first picture."""
        firsts = rows[np.unique(bursts, return_index=True)[1]]
        groups[rows] = np.array([pictures[row].pixel_digest for row in firsts.tolist()])[bursts]

    # Training squeezes each class together, so that unrelated pictures would look like bursts.
    embeddings = None if hints.trained else hints.embeddings
    if embeddings is not None and len(rows) < len(pictures):
        embeddings = embeddings[rows]
    thumbnails = np.stack([pictures[row].thumbnail for row in rows.tolist()])
    number(rows, find_bursts(labels[rows], cut, embeddings=embeddings, thumbnails=thumbnails))

    few = rows[np.bincount(labels[rows])[labels[rows]] < RULES.min_rows]
    if few.size and hints.embeddings is not None and hints.known:
        number(few, find_bursts_of_few(labels[few], hints.embeddings[few], cut, *hints.known))
    return groups
