"""Intersection over union."""

import numpy as np

from openset.data.sample import Array


def overlaps(boxes: Array, others: Array) -> Array:
    """A row for each of the `boxes`, and a column for each of the `others`."""
    start = np.maximum(boxes[:, None, :2], others[:, :2])
    shared = (np.minimum(boxes[:, None, 2:], others[:, 2:]) - start).clip(0).prod(2)
    own, theirs = ((part[:, 2:] - part[:, :2]).prod(1) for part in (boxes, others))
    return np.asarray(shared / np.maximum(own[:, None] + theirs - shared, 1e-9))
