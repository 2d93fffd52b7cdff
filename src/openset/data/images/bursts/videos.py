"""Videos: long runs of files in which the next file is always among the nearest images.

A video may wander too far to form a cluster, and a class may have just one or two. The order of
its frames still gives it away, since independent images are in no order.

Where a fixed camera sees nothing move, noise decides which frames are nearest, and breaks that run.
So files with nearly the same pixels get a second, looser test.
"""

import numpy as np

from openset.data.images.bursts.distances import pair_distances, step_distances, to_neighbour
from openset.data.images.thumbnails import spectra
from openset.data.sample import Array

# By chance, a run this long with every step this short is rarer than one in a thousand.
LEAST_FRAMES = 15
NEIGHBOURS = 7
_NO_TIE = 0.999  # a tie is no evidence
# A video that is most of its class is cut in parts. Held out whole, it would leave nothing to fit.
_MAX_SHARE = 0.7
_PARTS = 5
# In grey levels between the thumbnails of successive files. Two clips at 1 to 12 frames a second
# had medians of 0.2 to 8, and every class of Grocery, the signs and ETH-80 had 15 or more.
_STEADY_CHANGE = 10
_LAGS = (1, 2, 3)
# The mean share of a run that is nearer a file than the next one is. With no order it is 0.5.
_MOST_NEARER = 0.2
_WINDOW = 500


def find_videos(vectors: Array, reach: Array, steady: Array) -> list[Array]:
    """The rows of each video, for rows in the files' order.

    `reach` is the distance from each row to its seventh neighbour, and `steady` is `steady_steps`.
    """
    return _runs(steady | (step_distances(vectors) < _NO_TIE * np.maximum(reach[:-1], reach[1:])))


def steady_steps(thumbnails: Array, embeddings: Array | None) -> Array:
    """A mask of the steps from one file to the next that lie within a fixed camera's footage."""
    steps, are_small = np.zeros((2, len(thumbnails) - 1), bool)
    for start in range(0, len(steps) - LEAST_FRAMES + 2, _WINDOW):
        window = slice(start, start + _WINDOW + 1)
        changes = np.abs(np.diff(thumbnails[window].astype(np.int16), axis=0))
        is_small = are_small[start : start + _WINDOW] = (
            changes.mean(axis=(1, 2, 3)) < _STEADY_CHANGE
        )
        if is_small.sum() < LEAST_FRAMES / 2:
            continue
        views = [spectra(thumbnails[window]), *([] if embeddings is None else [embeddings[window]])]
        for distances in map(pair_distances, views):
            for run in _runs(_are_bridged(distances)):
                if is_small[run[:-1]].mean() > 0.5 and _is_in_order(distances[np.ix_(run, run)]):
                    steps[start + run[:-1]] = True
    return _with_remnants(steps, are_small) if steps.any() else steps


def parts_of(video: Array, class_size: int) -> list[Array]:
    return np.array_split(video, _PARTS if len(video) > _MAX_SHARE * class_size else 1)


def _with_remnants(steps: Array, are_small: Array) -> Array:
    """Steady files beside a run that are too few for a run of their own join it."""
    for gap in np.split(np.arange(len(steps)), np.flatnonzero(np.diff(steps)) + 1):
        if len(gap) < LEAST_FRAMES and are_small[gap].mean() > 0.5:
            is_between = gap[0] > 0 and gap[-1] < len(steps) - 1
            steps[gap[:-1] if is_between else gap] = True  # two runs stay two
    return steps


def _runs(continues: Array) -> list[Array]:
    runs = np.split(np.arange(len(continues) + 1), np.flatnonzero(~continues) + 1)
    return [run for run in runs if len(run) >= LEAST_FRAMES]


def _are_bridged(distances: Array) -> Array:
    """For each step: whether it lies between two neighbours. One from burst to burst does not."""
    reach = to_neighbour(distances, NEIGHBOURS)
    are_near = distances < _NO_TIE * np.maximum.outer(reach, reach)
    spans = [np.convolve(are_near.diagonal(lag), np.ones(lag)) for lag in _LAGS]
    return np.asarray(np.any(spans, axis=0))


def _is_in_order(distances: Array) -> bool:
    # Not counting the file itself, or the next.
    nearer = (distances[:-1] <= distances.diagonal(1)[:, None]).sum(1) - 2
    return bool(nearer.mean() < _MOST_NEARER * (len(distances) - 2))
