"""Isolation forest (Liu, Ting and Zhou 2008).

score = 2 ** (-mean path length / c(samples)), where c(n) is the mean path length in a random tree
of n points. scikit-learn grows the trees.
"""

import numpy as np
import torch
from torch import Tensor

from openset.config.options import IsolationForestOptions
from openset.data.sample import Array
from openset.stages.filters.base import Filter
from openset.stages.stage import Task
from openset.stages.trees import Trees


class IsolationForestFilter(Filter):
    options_schema = IsolationForestOptions
    options: IsolationForestOptions
    path_length: Tensor  # of each node, as a share of c(samples)

    def __init__(self, task: Task, options: IsolationForestOptions) -> None:
        super().__init__(task, options)
        self.trees = Trees()
        self.declare("path_length")

    def fit(self, embeddings: Tensor) -> None:
        from sklearn.ensemble import IsolationForest

        samples = min(self.options.samples, len(embeddings))
        forest = IsolationForest(n_estimators=self.options.trees, max_samples=samples)
        forest.set_params(random_state=self.task.seed).fit(embeddings.numpy())
        trees = [estimator.tree_ for estimator in forest.estimators_]
        self.trees.store(trees)
        lengths = [t.compute_node_depths() - 1 + _mean_path_length(t.n_node_samples) for t in trees]
        usual = max(float(_mean_path_length(np.array(samples))), 1.0)
        self.path_length = torch.from_numpy(np.concatenate(lengths) / usual).float()

    def forward(self, embeddings: Tensor) -> Tensor:
        score = torch.pow(2.0, -self.path_length[self.trees(embeddings)].mean(1))
        # A NaN takes a branch like any number would; this hands it on to the score.
        return score + (0 * embeddings).sum(1)


def _mean_path_length(points: Array) -> Array:
    harmonic = np.log(np.maximum(points - 1, 1)) + np.euler_gamma
    return np.where(points > 2, 2 * harmonic - 2 * (points - 1) / points, points - 1.0)
