"""Finds the bursts that form clusters within a class.

A short burst is a few images that are much nearer each other than their other neighbours. Distances
are divided by the local radius, which a distant mode or a wrong label does not change.

A long burst is many frames that lie apart from the rest of their class. A mode of the class, such
as the red ones among apples, lies apart too. Unlike a mode, a long burst is also alike in its
pixels, and its class has many such clusters.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.cluster.hierarchy import fcluster

from openset.data.images.bursts.distances import (
    VectorsOf,
    average_linkage,
    kth_distance,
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
        radius = kth_distance(distances, rank)
        return cls(radius, kth_distance(distances, 1) / radius)

    def tree(self, distances: Array) -> Array:
        return average_linkage(distances / np.sqrt(np.outer(self.radius, self.radius)))


def choose_cuts(parts: list[Neighbourhoods]) -> list[float]:
    """The height at which to cut each part's tree."""
    if not parts:
        return []
    overall = np.median(np.concatenate([part.looseness for part in parts]))
    own, rows = np.array([(np.median(part.looseness), len(part.radius)) for part in parts]).T
    looseness = (rows * own + RULES.prior_rows * overall) / (rows + RULES.prior_rows)
    return list(np.interp(looseness, RULES.looseness, RULES.cuts))


def cut_tree(tree: Array, height: float) -> list[Array]:
    return members_of(fcluster(tree, height, "distance"))


class _Cluster(NamedTuple):
    rows: Array
    isolation: float  # the distance from its edge to the nearest outsider, over the mean within


def long_bursts(distances: Array, spectra_of: VectorsOf | None, sensitivity: float) -> list[Array]:
    """The rows of each long burst. Without `spectra_of`, the distances are the only evidence."""
    bursts, pending = [], [np.arange(len(distances))]
    while pending:
        rows = pending.pop()
        views = [distances[np.ix_(rows, rows)] if len(rows) < len(distances) else distances]
        found = _best(_isolated(views[0], sensitivity))
        confirmed = found
        if spectra_of and found:
            views.append(pair_distances(spectra_of(rows)))
            confirmed = _confirmed(found, views[1])
        accepted = confirmed if confirmed and _are_bursts(confirmed, views) else []
        bursts += [rows[cluster.rows] for cluster in accepted]
        # The other clusters are modes, and each may still consist of bursts.
        taken = {cluster.rows[0] for cluster in accepted}
        pending += [rows[cluster.rows] for cluster in found if cluster.rows[0] not in taken]
    return bursts


def _isolated(distances: Array, sensitivity: float) -> list[_Cluster]:
    """The isolated clusters of the dendrogram. Each comes after the clusters that it contains."""
    if len(distances) <= RULES.min_long:
        return []
    members = dict(enumerate(np.arange(len(distances))[:, None]))
    sums = dict.fromkeys(members, 0.0)  # of the distances within
    clusters = []
    for number, (left, right, height, _) in enumerate(average_linkage(distances), len(distances)):
        sides = [(members.pop(int(side)), sums.pop(int(side))) for side in (left, right)]
        for rows, total in sides:
            if len(rows) == 1:
                continue
            within = total / (len(rows) * (len(rows) - 1) / 2)
            if height * sensitivity > RULES.min_gap * within:
                isolation = float(np.quantile(_to_outsider(distances, rows), RULES.edge)) / within
                if isolation * sensitivity > RULES.min_isolation:
                    clusters.append(_Cluster(rows, isolation))
        (first, first_sum), (second, second_sum) = sides
        members[number] = np.concatenate([first, second])
        sums[number] = first_sum + second_sum + height * len(first) * len(second)
    return clusters


def _confirmed(clusters: list[_Cluster], pixel_distances: Array) -> list[_Cluster]:
    """The clusters whose frames are nearer in pixels to a few members than to any outsider."""
    confirmed = []
    for rows, isolation in clusters:
        rank = min(RULES.pixel_neighbours, len(rows) // 4)
        within = kth_distance(pixel_distances[np.ix_(rows, rows)], rank)
        in_pixels = float(np.median(_to_outsider(pixel_distances, rows) / within))
        if in_pixels > RULES.min_pixel_isolation:
            confirmed.append(_Cluster(rows, min(isolation, in_pixels)))
    return confirmed


def _best(clusters: list[_Cluster]) -> list[_Cluster]:
    """Of nested clusters, keeps the outer one or the inner ones, whichever are more isolated."""

    def merit(cluster: _Cluster) -> float:
        return len(cluster.rows) * float(np.log(cluster.isolation / RULES.neutral_isolation))

    chosen: dict[int, _Cluster] = {}  # by its first row
    for cluster in clusters:
        inner = [row for row in cluster.rows.tolist() if row in chosen]
        if not inner or merit(cluster) > sum(merit(chosen[row]) for row in inner):
            for row in inner:
                del chosen[row]
            chosen[int(cluster.rows[0])] = cluster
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


def _to_outsider(distances: Array, rows: Array) -> Array:
    return np.asarray(np.delete(distances[rows], rows, axis=1).min(axis=1))
