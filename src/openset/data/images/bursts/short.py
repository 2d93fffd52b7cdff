"""Short bursts: a few images that are much nearer each other than the next ones are.

Each distance is divided by the local reach, which is the distance to the tenth neighbour. A second
look of the class, or a wrong label, is far away and so leaves that reach as it is.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.cluster.hierarchy import fcluster

from openset.data.images.bursts.distances import merge_tree, to_neighbour
from openset.data.sample import Array
from openset.data.splits import members_of

_NEIGHBOURS = 10
# Up to a third of the class, or the neighbour would lie in the class's other look.
_LEAST_PARTS = 3
LEAST_ROWS = 2 * _LEAST_PARTS
# The cut for each usual looseness: of clear bursts, which need no high cut; of blurred ones; and
# of independent images.
_LOOSENESS = (0.15, 0.35, 0.48, 0.60)
_CUTS = (0.7, 0.85, 0.85, 0.5)
# A class's own looseness is noisy, so that of all the data counts as this many more rows.
_PRIOR_ROWS = 100


class Neighbourhoods(NamedTuple):
    """For each row: the reach, and the distance to the nearest neighbour as a share of it."""

    reach: Array
    looseness: Array

    @classmethod
    def of(cls, distances: Array, class_size: int) -> Self:
        rank = min(_NEIGHBOURS, class_size // _LEAST_PARTS, len(distances) - 1)
        reach = to_neighbour(distances, rank)
        return cls(reach, to_neighbour(distances, 1) / reach)

    def tree(self, distances: Array) -> Array:
        return merge_tree(distances / np.sqrt(np.outer(self.reach, self.reach)))


def choose_cuts(parts: list[Neighbourhoods]) -> list[float]:
    """The height at which to cut each part's tree."""
    if not parts:
        return []
    overall = np.median(np.concatenate([part.looseness for part in parts]))
    own, rows = np.array([(np.median(part.looseness), len(part.reach)) for part in parts]).T
    looseness = (rows * own + _PRIOR_ROWS * overall) / (rows + _PRIOR_ROWS)
    return list(np.interp(looseness, _LOOSENESS, _CUTS))


def cut_tree(tree: Array, height: float) -> list[Array]:
    return members_of(fcluster(tree, height, "distance"))
