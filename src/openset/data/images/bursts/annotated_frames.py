"""Detection data is often made of a video's frames, in which the same objects come again."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from openset.data.images.boxes.cutting import OF_PICTURE, Cutout
from openset.data.images.boxes.overlap import overlaps
from openset.data.images.bursts.rules import RULES
from openset.data.images.checked import CheckedImage, thumbnails_of
from openset.data.sample import Array
from openset.data.splits import members_of

_MIN_OVERLAP = 0.3
_MAX_CHANGE = 0.6  # of the usual difference between two objects of its class
_PAIRS = 200


def groups_across_frames(examples: Sequence[CheckedImage], labels: Array) -> list[str]:
    """Each example's named group, after pictures have been joined to the picture before them.

    They are joined where half of their boxes have stayed near their places, and kept their looks.
    """
    names, rows_of = [one.sample.group for one in examples], defaultdict(list)
    for row, one in enumerate(examples):
        if isinstance(one.sample.source, Cutout) and names[row].startswith(OF_PICTURE):
            rows_of[one.sample.source.picture].append(row)
    if len(rows_of) < 2:
        return names
    limits, pictures = _MAX_CHANGE * _usual_differences(examples, labels), [*rows_of.values()]

    def goes_on(earlier: list[int], later: list[int]) -> bool:
        boxes = (np.array([examples[r].sample.box for r in rows]) for rows in (earlier, later))
        overlap = overlaps(*boxes) * (labels[earlier, None] == labels[later])
        stayed = np.flatnonzero(overlap.max(1) > _MIN_OVERLAP)
        if 2 * len(stayed) < min(len(earlier), len(later)):
            return False
        before, after = np.array(earlier)[stayed], np.array(later)[overlap.argmax(1)[stayed]]
        are_alike = _differences(examples, before, after) < limits[labels[before]]
        return bool(2 * are_alike.sum() >= min(len(earlier), len(later)))

    runs = np.cumsum([0, *(not goes_on(*pair) for pair in pairwise(pictures))])
    for run in members_of(runs, 2):
        is_long = len(run) > RULES.max_share * len(pictures)
        for part in np.array_split(run, min(RULES.video_parts, len(run))) if is_long else [run]:
            name = names[pictures[part[0]][0]]
            for row in (row for picture in part for row in pictures[picture]):
                names[row] = name
    return names


def _usual_differences(examples: Sequence[CheckedImage], labels: Array) -> Array:
    usual, rng = np.zeros(labels.max() + 1), np.random.default_rng(0)
    for rows in members_of(labels, 2):
        usual[labels[rows[0]]] = np.median(_differences(examples, *rng.choice(rows, (2, _PAIRS))))
    return usual


def _differences(examples: Sequence[CheckedImage], rows: Array, others: Array) -> Array:
    one, other = (thumbnails_of([examples[row] for row in part]) for part in (rows, others))
    return np.asarray(np.abs(one.astype(np.int16) - other).mean(axis=(1, 2, 3)))
