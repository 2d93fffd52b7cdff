"""Long bursts: many frames of one scene, which lie apart from the rest of their class.

One look of a class lies apart too, such as the red ones among apples. Two things tell a burst from
a look: its frames are also alike in their pixels, and its class has many of them.
"""

from typing import NamedTuple

import numpy as np

from openset.data.images.bursts.distances import VectorsOf, merge_tree, pair_distances, to_neighbour
from openset.data.images.bursts.short import LEAST_ROWS, Neighbourhoods
from openset.data.sample import Array

_LEAST_FRAMES = 9
_LEAST_ISOLATION = 0.9
# Measured from near the edge, since the middle of any dense patch is far from outsiders.
_EDGE = 0.1
_LEAST_PIXEL_ISOLATION = 1.5
_PIXEL_NEIGHBOURS = 5
_NO_MERIT = 0.8
# A cheap first test: the mean distance to the nearest cluster, over that within.
_LEAST_GAP = 1.3
# A class that this many clusters fill, but for wrong labels and strays, may simply have looks.
_MOST_LOOKS = 3
_STRAY_SHARE = 0.1
_MAX_SHARE = 0.7
_MAX_LOOSENESS_OF_REST = 0.42
# Only shots from a tripod are this isolated; no look of a class is.
_STILL_ISOLATION = 100
_MAX_STILL_SHARE = 0.85


class _Cluster(NamedTuple):
    rows: Array
    isolation: float  # the distance from its edge to the nearest outsider, over the mean within


def long_bursts(distances: Array, spectra_of: VectorsOf | None, readiness: float) -> list[Array]:
    """The rows of each. Without `spectra_of`, the distances are the only evidence."""
    bursts, pending = [], [np.arange(len(distances))]
    while pending:
        rows = pending.pop()
        views = [distances[np.ix_(rows, rows)] if len(rows) < len(distances) else distances]
        found = [c for c in _best(_isolated(views[0], readiness)) if len(c.rows) >= _LEAST_FRAMES]
        confirmed = found
        if spectra_of and found:
            views.append(pair_distances(spectra_of(rows)))
            confirmed = _confirmed(found, views[1])
        accepted = confirmed if confirmed and _are_bursts(confirmed, views) else []
        bursts += [rows[cluster.rows] for cluster in accepted]
        # The others are looks, and each may still be made of bursts.
        taken = {cluster.rows[0] for cluster in accepted}
        pending += [rows[cluster.rows] for cluster in found if cluster.rows[0] not in taken]
    return bursts


def _isolated(distances: Array, readiness: float) -> list[_Cluster]:
    """The isolated clusters of the tree of merges, each after those that it holds."""
    if len(distances) <= _LEAST_FRAMES:
        return []
    members = dict(enumerate(np.arange(len(distances))[:, None]))
    sums = dict.fromkeys(members, 0.0)  # of the distances within
    clusters = []
    for number, (left, right, height, _) in enumerate(merge_tree(distances), len(distances)):
        sides = [(members.pop(int(side)), sums.pop(int(side))) for side in (left, right)]
        for rows, total in sides:
            if len(rows) == 1:
                continue
            within = total / (len(rows) * (len(rows) - 1) / 2)
            if height * readiness > _LEAST_GAP * within:
                isolation = float(np.quantile(_to_outsider(distances, rows), _EDGE)) / within
                if isolation * readiness > _LEAST_ISOLATION:
                    clusters.append(_Cluster(rows, isolation))
        (first, first_sum), (second, second_sum) = sides
        members[number] = np.concatenate([first, second])
        sums[number] = first_sum + second_sum + height * len(first) * len(second)
    return clusters


def _confirmed(clusters: list[_Cluster], pixel_distances: Array) -> list[_Cluster]:
    """Those in which each frame's pixels are nearer a few other frames than any outsider."""
    confirmed = []
    for rows, isolation in clusters:
        rank = min(_PIXEL_NEIGHBOURS, len(rows) // 4)
        within = to_neighbour(pixel_distances[np.ix_(rows, rows)], rank)
        in_pixels = float(np.median(_to_outsider(pixel_distances, rows) / within))
        if in_pixels > _LEAST_PIXEL_ISOLATION:
            confirmed.append(_Cluster(rows, min(isolation, in_pixels)))
    return confirmed


def _best(clusters: list[_Cluster]) -> list[_Cluster]:
    """Where one cluster holds others, keep whichever side isolates its rows more."""

    def merit(cluster: _Cluster) -> float:
        return len(cluster.rows) * float(np.log(cluster.isolation / _NO_MERIT))

    chosen: dict[int, _Cluster] = {}  # by its first row
    for cluster in clusters:
        inner = [row for row in cluster.rows.tolist() if row in chosen]
        if not inner or merit(cluster) > sum(merit(chosen[row]) for row in inner):
            for row in inner:
                del chosen[row]
            chosen[int(cluster.rows[0])] = cluster
    return sorted(chosen.values(), key=lambda cluster: -len(cluster.rows))


def _are_bursts(clusters: list[_Cluster], views: list[Array]) -> bool:
    """`clusters` come largest first."""
    count, largest = len(views[0]), clusters[0]
    if len(clusters) == 1 and largest.isolation > _STILL_ISOLATION:
        return len(largest.rows) <= _MAX_STILL_SHARE * count
    rest = np.delete(np.arange(count), np.concatenate([c.rows for c in clusters[:_MOST_LOOKS]]))
    if len(largest.rows) > _MAX_SHARE * count or len(rest) < max(_STRAY_SHARE * count, LEAST_ROWS):
        return False
    if len(clusters) > _MOST_LOOKS:
        return True
    # With so few long ones, the rest of the class must show that it comes in bursts.
    of_rest = [Neighbourhoods.of(view[np.ix_(rest, rest)], count) for view in views]
    looseness = [np.median(view.looseness) for view in of_rest]
    return bool(np.mean(looseness) < _MAX_LOOSENESS_OF_REST)


def _to_outsider(distances: Array, rows: Array) -> Array:
    return np.asarray(np.delete(distances[rows], rows, axis=1).min(axis=1))
