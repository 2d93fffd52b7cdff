"""A CART decision tree (Breiman et al. 1984), grown by scikit-learn with the classes balanced."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from openset.config.options import TreeOptions
from openset.data.sample import Array
from openset.stages.heads.classic import ClassicHead
from openset.stages.stage import Task
from openset.stages.trees import Trees


class TreeHead(ClassicHead):
    is_always_confident = True
    options_schema = TreeOptions
    options: TreeOptions
    setting_name = "depth"
    candidates = (1, 2, 3, 4, 6, 8, 12, 20, 32)
    fallback = 32
    max_rows = 5000
    shares: Tensor  # of each class, at each node

    def __init__(self, task: Task, options: TreeOptions) -> None:
        super().__init__(task, options)
        self.trees = Trees()
        self.declare("shares")

    def fit_classifier(self, rows: Array, labels: Array) -> None:
        tree = self._grow(rows, labels, int(self.setting)).tree_
        self.trees.store([tree])
        self.shares = torch.from_numpy(tree.value[:, 0]).float()

    def classify(self, rows: Tensor) -> Tensor:
        return self.shares[self.trees(rows)[:, 0]]

    def try_settings(
        self, rows: Array, labels: Array, queries: Array, settings: Sequence[float]
    ) -> list[Array]:
        """A tree is grown greedily, so the deepest one cut short is each of the others."""
        fitted = self._grow(rows, labels, int(max(settings)))
        paths = fitted.decision_path(queries)
        named = fitted.classes_[fitted.tree_.value[:, 0].argmax(1)]
        first, leaf = paths.indptr[:-1], paths.indptr[1:] - 1
        return [named[paths.indices[np.minimum(first + int(depth), leaf)]] for depth in settings]

    def rules(self, classes: Sequence[str], word_limit: Callable[[int, float], str]) -> list[str]:
        """The tree as if-then-else. `word_limit` words "this feature is at most this value"."""
        trees = self.trees

        def answers(node: int) -> set[int]:
            if int(trees.left[node]) == node:
                return {int(self.shares[node].argmax())}
            return answers(int(trees.left[node])) | answers(int(trees.right[node]))

        def lines(node: int, indent: str) -> Iterator[str]:
            if len(named := answers(node)) == 1:
                yield indent + classes[named.pop()]
                return
            feature = int(trees.feature[node])
            limit = float(trees.threshold[node] + self.centre[feature])
            yield f"{indent}if {word_limit(feature, limit)} then"
            yield from lines(int(trees.left[node]), indent + "  ")
            yield f"{indent}else"
            yield from lines(int(trees.right[node]), indent + "  ")

        return list(lines(0, ""))

    def _grow(self, rows: Array, labels: Array, depth: int) -> Any:
        from sklearn.tree import DecisionTreeClassifier

        tree = DecisionTreeClassifier(max_depth=depth, class_weight="balanced")
        tree.set_params(ccp_alpha=self.options.pruning, random_state=self.task.seed)
        return tree.fit(rows, labels)
