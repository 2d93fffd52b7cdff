"""Finds the bursts that form clusters within a class.

A short burst is a few images that are much nearer each other than their other neighbours. Distances
are divided by the local radius, which a distant mode or a wrong label does not change.

A long burst is many frames that lie apart from the rest of their class. A mode of the class, such
as the red ones among apples, lies apart too. Unlike a mode, a long burst is also alike in its
pixels, and its class has many such clusters.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.cluster.hierarchy import fcluster, leaves_list

from openset.data.images.bursts.distances import (
    VectorsOf,
    average_linkage,
    kth_distance,
    nearest_distances,
    pair_distances,
)
from openset.data.images.bursts.rules import RULES
from openset.data.sample import Array
from openset.data.splits import members_of


class Neighbourhoods(NamedTuple):
    """Each row's radius, which is its k-distance, and its looseness: nearest distance / radius."""

    radius: Array
    looseness: Array

    @classmethod
    def of(cls, distances: Array, class_size: int) -> Self:
        rank = min(RULES.neighbours, class_size // RULES.min_neighbourhoods, len(distances) - 1)
        nearest = nearest_distances(distances, rank)
        return cls(nearest[:, rank], nearest[:, 1] / nearest[:, rank])

    def tree(self, distances: Array, sensitivity: float) -> tuple[Array, Array]:
        """The rows that the highest cut could join to another, and their dendrogram."""
        scale = 1 / np.sqrt(self.radius)
        relative = distances * scale
        relative *= scale[:, None]
        rows = np.flatnonzero((relative <= max(RULES.cuts) * sensitivity).sum(1) > 1)
        rows = rows if len(rows) > 1 else np.arange(2)  # a dendrogram needs two
        return rows, average_linkage(relative[np.ix_(rows, rows)])


def choose_cuts(parts: list[Neighbourhoods]) -> list[float]:
    """The height at which to cut each part's tree."""
    if not parts:
        return []
    overall = np.median(np.concatenate([part.looseness for part in parts]))
    own, rows = np.array([(np.median(part.looseness), len(part.radius)) for part in parts]).T
    looseness = (rows * own + RULES.prior_rows * overall) / (rows + RULES.prior_rows)
    return list(np.interp(looseness, RULES.looseness, RULES.cuts))


def cut_tree(tree: Array, height: float) -> list[Array]:
    """The rows of each cluster of two or more."""
    return members_of(fcluster(tree, height, "distance"), 2)


class _Cluster(NamedTuple):
    rows: range  # in the order of the dendrogram's leaves
    isolation: float  # the distance from its edge to the nearest outsider, over the mean within


def long_bursts(distances: Array, spectra_of: VectorsOf | None, sensitivity: float) -> list[Array]:
    """The rows of each long burst. Without `spectra_of`, the distances are the only evidence."""
    if len(distances) <= RULES.min_long:
        return []
    # In the order of the leaves, each cluster is a range of rows, whose distances need no copy.
    order = leaves_list(tree := average_linkage(distances))
    distances, candidates = distances.take(order, 0).take(order, 1), _candidates(tree, sensitivity)
    bursts, pending = [], [range(len(distances))]
    while pending:
        span = pending.pop()
        rows, views = order[span], [_among(distances, span)]
        found = _best(_isolated(views[0], span, candidates, sensitivity))
        confirmed = found
        if spectra_of and found:
            views.append(pair_distances(spectra_of(rows)))
            confirmed = _confirmed(found, views[1])
        accepted = confirmed if confirmed and _are_bursts(confirmed, views) else []
        bursts += [rows[cluster.rows] for cluster in accepted]
        # The other clusters are modes, and each may still consist of bursts.
        taken = {cluster.rows for cluster in accepted}
        modes = (cluster.rows for cluster in found if cluster.rows not in taken)
        pending += [span[mode.start : mode.stop] for mode in modes if len(mode) > RULES.min_long]
    return bursts


def _candidates(tree: Array, sensitivity: float) -> list[tuple[range, float]]:
    """The clusters with a gap to the next one, each with the mean distance within it.

    Each comes after the clusters that it contains.
    """
    count, sides, heights = len(tree) + 1, tree[:, :2].astype(int).tolist(), tree[:, 2].tolist()
    firsts = np.argsort(leaves_list(tree)).tolist()
    sizes, sums = [1] * count, [0.0] * count  # the sums are of the distances within
    candidates = []
    for (left, right), height in zip(sides, heights, strict=True):
        for side in left, right:
            if (size := sizes[side]) > 1:
                within = sums[side] / (size * (size - 1) / 2)
                if height * sensitivity > RULES.min_gap * within:
                    candidates.append((range(firsts[side], firsts[side] + size), within))
        firsts.append(firsts[left])
        sizes.append(sizes[left] + sizes[right])
        sums.append(sums[left] + sums[right] + height * sizes[left] * sizes[right])
    return candidates


def _isolated(
    distances: Array, span: range, candidates: list[tuple[range, float]], sensitivity: float
) -> list[_Cluster]:
    """The candidates that are isolated within the `span`, from whose start their rows count."""
    clusters = []
    for whole, within in candidates:
        if whole.start in span and len(whole) < len(span):
            rows = range(whole.start - span.start, whole.stop - span.start)
            outside = np.sort(_to_outsider(distances, rows))
            # This is `np.quantile`, in a tenth of its time.
            edge = np.interp(RULES.edge * (len(rows) - 1), np.arange(len(rows)), outside)
            if (isolation := float(edge) / within) * sensitivity > RULES.min_isolation:
                clusters.append(_Cluster(rows, isolation))
    return clusters


def _confirmed(clusters: list[_Cluster], pixel_distances: Array) -> list[_Cluster]:
    """The clusters whose frames are nearer in pixels to a few members than to any outsider."""
    confirmed = []
    for rows, isolation in clusters:
        rank = min(RULES.pixel_neighbours, len(rows) // 4)
        within = kth_distance(_among(pixel_distances, rows), rank)
        in_pixels = float(np.median(_to_outsider(pixel_distances, rows) / within))
        if in_pixels > RULES.min_pixel_isolation:
            confirmed.append(_Cluster(rows, min(isolation, in_pixels)))
    return confirmed


def _best(clusters: list[_Cluster]) -> list[_Cluster]:
    """Of nested clusters, keeps the outer one or the inner ones, whichever are more isolated."""

    def merit(cluster: _Cluster) -> float:
        return len(cluster.rows) * math.log(cluster.isolation / RULES.neutral_isolation)

    chosen: dict[int, _Cluster] = {}  # by its first row
    for cluster in clusters:
        inner = [row for row in cluster.rows if row in chosen]
        if not inner or merit(cluster) > sum(merit(chosen[row]) for row in inner):
            for row in inner:
                del chosen[row]
            chosen[cluster.rows.start] = cluster
    long = (cluster for cluster in chosen.values() if len(cluster.rows) >= RULES.min_long)
    return sorted(long, key=lambda cluster: -len(cluster.rows))


def _are_bursts(clusters: list[_Cluster], views: list[Array]) -> bool:
    """Whether the clusters, largest first, are bursts and not the modes of their class."""
    count, largest = len(views[0]), clusters[0]
    if len(clusters) == 1 and largest.isolation > RULES.tripod_isolation:
        return len(largest.rows) <= RULES.max_tripod_share * count
    modes = np.concatenate([cluster.rows for cluster in clusters[: RULES.max_modes]])
    rest, min_rest = np.delete(np.arange(count), modes), RULES.stray_share * count
    if len(largest.rows) > RULES.max_share * count or len(rest) < max(min_rest, RULES.min_rows):
        return False
    if len(clusters) > RULES.max_modes:
        return True
    # With so few long bursts, the rest of the class must show that it comes in bursts.
    of_rest = [Neighbourhoods.of(view[np.ix_(rest, rest)], count) for view in views]
    looseness = [np.median(view.looseness) for view in of_rest]
    return bool(np.mean(looseness) < RULES.max_rest_looseness)


def _among(distances: Array, rows: range) -> Array:
    return distances[rows.start : rows.stop, rows.start : rows.stop]


def _to_outsider(distances: Array, rows: range) -> Array:
    own = distances[rows.start : rows.stop]
    return np.asarray(np.hstack([own[:, : rows.start], own[:, rows.stop :]]).min(axis=1))
