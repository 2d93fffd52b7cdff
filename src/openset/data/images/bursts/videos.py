"""Videos: long runs of files in which the next file is always among the nearest images.

A video may wander too far to form a cluster, and a class may have just one or two. The order of
its frames still gives it away, since independent images are in no order.
"""

import numpy as np

from openset.data.sample import Array

# By chance, a run this long with every step this short is rarer than one in a thousand.
LEAST_FRAMES = 15
NEIGHBOURS = 7
# A video that is most of its class is cut in parts. Held out whole, it would leave nothing to fit.
_MAX_SHARE = 0.7
_PARTS = 5


def find_videos(steps: Array, reach: Array) -> list[Array]:
    """The rows of each video, for rows in the files' order.

    `steps` are the distances from each row to the next, and `reach` to its seventh neighbour.
    """
    rows = np.arange(len(reach))
    continues = steps < 0.999 * np.maximum(reach[:-1], reach[1:])  # a tie is no evidence
    runs = np.split(rows, np.flatnonzero(~continues) + 1)
    runs, most = [run for run in runs if len(run) >= LEAST_FRAMES], _MAX_SHARE * len(rows)
    return [part for run in runs for part in np.array_split(run, _PARTS if len(run) > most else 1)]
