"""Cluster analysis.

score = the distance to the nearest k-means centre, over that cluster's radius: the root mean square
distance of its members.
"""

import torch
from torch import Tensor

from openset.config.options import ClusterOptions
from openset.runtime.threads import one_thread
from openset.stages.filters.base import Filter
from openset.stages.stage import Task
from openset.vectors.geometry import shrunk_class_means
from openset.vectors.neighbours import kneighbors

_MIN_ROWS_PER_CLUSTER = 10
# A cluster of one point has no radius, so each borrows this many average rows.
_PRIOR_ROWS = 2


class ClusterFilter(Filter):
    options_schema = ClusterOptions
    options: ClusterOptions
    origin: Tensor
    centres: Tensor
    radius: Tensor

    def __init__(self, task: Task, options: ClusterOptions) -> None:
        super().__init__(task, options)
        self.declare("origin", "centres", "radius")

    def fit(self, embeddings: Tensor) -> None:
        from sklearn.cluster import KMeans

        self.origin = embeddings.mean(0)
        rows = embeddings - self.origin
        count = max(1, min(self.options.clusters, len(rows.unique(dim=0)) // _MIN_ROWS_PER_CLUSTER))
        with one_thread():
            clusters = KMeans(count, n_init=1, random_state=self.task.seed).fit(rows.numpy())
        self.centres = torch.from_numpy(clusters.cluster_centers_)
        distance, member = (found[:, 0] for found in kneighbors(rows, self.centres, 1))
        variance = shrunk_class_means(distance.square(), member, count, _PRIOR_ROWS)
        self.radius = variance.sqrt().clamp_min(1e-9)

    def forward(self, embeddings: Tensor) -> Tensor:
        distance, member = kneighbors(embeddings - self.origin, self.centres, 1)
        return (distance / self.radius[member])[:, 0]
