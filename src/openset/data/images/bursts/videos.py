"""Finds videos: long runs of files in which the next file is always among the nearest images.

A video may wander too far to form a cluster, and a class may have just one or two. The order of
its frames still gives it away, since independent images are in no order.

Where a fixed camera sees nothing move, noise decides which frames are nearest, and breaks that run.
So files with nearly the same pixels get a second, looser test.
"""

import numpy as np

from openset.data.images.bursts.distances import (
    kth_distance,
    pair_distances,
    spectra,
    step_distances,
)
from openset.data.images.bursts.rules import RULES
from openset.data.sample import Array
from openset.data.splits import members_of

_WINDOW = 500  # files, whose distances are computed at once


def video_radius(distances: Array) -> Array:
    """For each row of a block, how near the next file must be. 0 where the rows are too few."""
    if len(distances) < RULES.min_frames:
        return np.zeros(len(distances))
    return kth_distance(distances, RULES.video_neighbours)


def find_videos(vectors: Array, radius: Array, steady: Array) -> list[Array]:
    """The rows of each video. The rows are in the files' order, and `steady` is `steady_steps`."""
    are_near = step_distances(vectors) < RULES.no_tie * np.maximum(radius[:-1], radius[1:])
    return _runs(steady | are_near)


def steady_steps(thumbnails: Array, embeddings: Array | None) -> Array:
    """A mask of the steps from one file to the next that lie within a fixed camera's footage."""
    steps, are_small = np.zeros((2, len(thumbnails) - 1), bool)
    for start in range(0, len(steps) - RULES.min_frames + 2, _WINDOW):
        window = slice(start, start + _WINDOW + 1)
        changes = np.abs(np.diff(thumbnails[window].astype(np.int16), axis=0))
        is_small = changes.mean(axis=(1, 2, 3)) < RULES.steady_change
        are_small[start : start + _WINDOW] = is_small
        if is_small.sum() < RULES.min_frames / 2:
            continue
        views = [spectra(thumbnails[window]), *([] if embeddings is None else [embeddings[window]])]
        for distances in map(pair_distances, views):
            for run in _runs(_are_bridged(distances)):
                if is_small[run[:-1]].mean() > 0.5 and _is_in_order(distances[np.ix_(run, run)]):
                    steps[start + run[:-1]] = True
    return _with_remnants(steps, are_small) if steps.any() else steps


def _with_remnants(steps: Array, are_small: Array) -> Array:
    """Joins steady files to the run beside them, if they are too few for a run of their own."""
    for gap in np.split(np.arange(len(steps)), np.flatnonzero(np.diff(steps)) + 1):
        if len(gap) < RULES.min_frames and are_small[gap].mean() > 0.5:
            is_between = gap[0] > 0 and gap[-1] < len(steps) - 1
            steps[gap[:-1] if is_between else gap] = True  # two runs stay two
    return steps


def _runs(continues: Array) -> list[Array]:
    return members_of(np.concatenate([[0], np.cumsum(~continues)]), RULES.min_frames)


def _are_bridged(distances: Array) -> Array:
    """Whether each step lies between two neighbours. A step from burst to burst does not."""
    radius = kth_distance(distances, RULES.video_neighbours)
    are_near = distances < RULES.no_tie * np.maximum.outer(radius, radius)
    spans = [np.convolve(are_near.diagonal(lag), np.ones(lag)) for lag in RULES.lags]
    return np.asarray(np.any(spans, axis=0))


def _is_in_order(distances: Array) -> bool:
    # The file itself and the next file do not count.
    nearer = (distances[:-1] <= distances.diagonal(1)[:, None]).sum(1) - 2
    return bool(nearer.mean() < RULES.max_nearer * (len(distances) - 2))
