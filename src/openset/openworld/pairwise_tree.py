"""Clustering by the pairwise network of Shu, Xu and Liu 2018, `pcn`."""

from copy import deepcopy
from typing import cast

import numpy as np
import torch
from torch import Tensor

from openset.data.sample import Array
from openset.extensions.pairwise.network import PairNetwork
from openset.model.classifier import OpenSetClassifier
from openset.model.evaluable import EvaluableModel
from openset.openworld.merge_tree import MergeTree
from openset.vectors.linkage import link

_MEMBERS_COMPARED = 30


class PairwiseTree(MergeTree):
    """Complete linkage on the pairwise network's logit."""

    def _grow(self, model: EvaluableModel, embeddings: Tensor) -> None:
        networks = cast(OpenSetClassifier, model).auxiliary_networks
        pairs = cast(PairNetwork, deepcopy(networks["pairs"])).cpu()
        self._rows, self._distance, self._height = embeddings, pairs.distance, float(pairs.height)
        self._tree = link(embeddings[self._linked], self._distance, "complete")

    def _natural_cut(self) -> tuple[int, int]:
        """Large clusters shed splinters, so the least size grows with them."""
        merges = self._tree.merges_below(self._height)
        clusters = self._tree.clusters_after(merges)
        typical_size = int(np.median(np.bincount(clusters)[clusters]))
        splinter = min(typical_size // 5, len(clusters) // 150)
        return merges, self._given_min_size or max(self._min_size, splinter)

    def _reach(self, merges: int) -> float:
        return max(self._height, self._tree.height_after(merges)) if merges else self._height

    def _representatives(self, members: list[Array]) -> tuple[Tensor, Tensor]:
        rng = np.random.default_rng(self._seed)
        chosen = [rng.permutation(rows)[:_MEMBERS_COMPARED] for rows in members]
        labels = torch.repeat_interleave(torch.tensor([len(rows) for rows in chosen]))
        return self._rows[np.concatenate(chosen)], labels
