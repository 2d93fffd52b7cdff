"""scikit-learn's decision trees as tensors: one round of gather and compare per level."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from openset.stages.stage import Fitted


class Trees(Fitted):
    """The nodes of all trees in one list. A leaf is its own child."""

    roots: Tensor
    feature: Tensor
    threshold: Tensor
    left: Tensor
    right: Tensor
    levels: Tensor  # only its length counts; a shape is a constant to the ONNX exporter

    def __init__(self) -> None:
        super().__init__()
        self.declare("roots", "feature", "threshold", "left", "right", "levels")

    def store(self, trees: Sequence[Any]) -> None:
        """Take the `tree_` attributes of fitted estimators."""

        def joined(attribute: str) -> Tensor:
            return torch.from_numpy(np.concatenate([getattr(tree, attribute) for tree in trees]))

        sizes = torch.tensor([tree.node_count for tree in trees])
        self.roots = sizes.cumsum(0) - sizes
        offset, itself = self.roots.repeat_interleave(sizes), torch.arange(int(sizes.sum()))
        leaf = joined("children_left") < 0
        self.left = torch.where(leaf, itself, joined("children_left") + offset)
        self.right = torch.where(leaf, itself, joined("children_right") + offset)
        self.feature = joined("feature").clamp_min(0)
        # Rounded down, so that a float32 falls on the same side as of the float64 threshold.
        exact = joined("threshold")
        rounded = exact.float()
        self.threshold = torch.where(rounded > exact, rounded.nextafter(rounded - np.inf), rounded)
        self.levels = torch.zeros(max(1, *(tree.max_depth for tree in trees)))

    def forward(self, rows: Tensor) -> Tensor:
        """The leaf that each row reaches in each tree."""
        node = self.roots.expand(rows.shape[0], -1)
        for _ in range(len(self.levels)):
            goes_left = rows.gather(1, self.feature[node]) <= self.threshold[node]
            node = torch.where(goes_left, self.left[node], self.right[node])
        return node
