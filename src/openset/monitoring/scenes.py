"""Finds the runs of a stream that show one scene, such as video frames.

A step is judged by its rank: is the input before nearer than the others around it? In a stream of
independent inputs that rank is uniform, whatever the data, so no distance has to be chosen.
The search for bursts in `data/images/bursts` differs: it needs labels, and sees a whole class.
"""

import numpy as np
from torch import Tensor

from openset.data.sample import Array
from openset.vectors.geometry import distances

_AROUND = 300
_BLOCK = 256
_NEAR = 2.0  # minus the log of the rank, as a share, from which a step is near
_BEYOND_CHANCE = 3.5  # the sum of a run's excess over that


def find_scenes(rows: Tensor, tight: float) -> Array:
    """A rising number for each row."""
    rows = rows - rows.median(0).values
    steps = (rows[1:] - rows[:-1]).norm(dim=1)
    excess = np.zeros(len(rows))
    for start in range(1, len(rows), _BLOCK):
        block, around = (
            rows[start : start + _BLOCK],
            rows[max(0, start - _AROUND) : start + _BLOCK + _AROUND],
        )
        limits = 1.001 * steps[start - 1 : start - 1 + len(block), None]
        nearer = (distances(block, around) <= limits).sum(1) - 1  # not the row itself
        excess[start : start + len(block)] = (
            -np.log(nearer.clamp_min(1).numpy() / len(around)) - _NEAR
        )
    runs = np.cumsum(excess <= 0)
    is_linked = (excess > 0) & (np.bincount(runs, excess.clip(0))[runs] > _BEYOND_CHANCE)
    is_linked[1:] |= (steps < tight).numpy()
    return np.cumsum(~is_linked)
