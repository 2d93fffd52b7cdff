"""The base of heads that read a linear layer's logits and train by gradient."""

from functools import cache
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from openset.config.options import LinearOptions
from openset.data.splits import balanced_sample
from openset.runtime.threads import one_thread
from openset.stages.examples import take_rows
from openset.stages.heads.base import Head
from openset.stages.stage import Task
from openset.vectors.geometry import balancing_weights, in_chunks, sum_by_parts

_MAX_ITERATIONS = 100
_MIN_ITERATIONS = 15
# Multiplications that a solve may spend on its logits before it gets fewer iterations.
_BUDGET = 3e11
# Rows are scaled to this length, at which L-BFGS needs the fewest steps.
_ROW_LENGTH = 10.0
# The bias has no penalty, so its loss is the flattest. In this unit it keeps pace with the weights:
# the minimum took up to 40% fewer steps on Grocery, the signs, Omniglot and CIFAR-100 than in 1.
# On narrow rows the steps cost little and often run out, so another unit would move the result.
_BIAS_UNIT, _WIDE = 3.0, 256
_MAX_KEPT_VALUES = 2**25  # more are centred anew in each step, which saves a copy of them
_MAX_TUNED_ROWS = 10_000


class LinearHead(Head):
    """`linear` is trained with the backbone or, on a frozen one, solved for in `fit`."""

    needs_two_classes = trains_by_gradient = True
    names_by_logits: ClassVar[bool] = True  # else the layer has no part in the probabilities
    options_schema = LinearOptions
    options: LinearOptions
    class_sizes: Tensor

    def __init__(self, task: Task, options: LinearOptions) -> None:
        super().__init__(task, options)
        self.linear = nn.Linear(task.n_features, task.n_outputs)
        self.declare("class_sizes")

    @staticmethod
    def loss(logits: Tensor, labels: Tensor) -> Tensor:
        """One value per row. Heads that keep the same function can share a trained layer."""
        return functional.cross_entropy(logits, labels, reduction="none")

    def fit(self, embeddings: Tensor, labels: Tensor) -> None:
        if not self.task.trained_layer:
            self.solve(embeddings, labels)
        self.class_sizes = labels.bincount()
        known = labels < self.task.n_classes
        if self.task.catch_all:
            embeddings, labels = take_rows(embeddings, known), labels[known]
        with torch.no_grad():
            self.fit_known(embeddings, labels)
            if len(labels) > _MAX_TUNED_ROWS and not self.task.published:
                # This tuning only stands in until that on held-out rows replaces it.
                rng = np.random.default_rng(self.task.seed)
                kept = balanced_sample(labels.numpy(), _MAX_TUNED_ROWS, rng)
                embeddings, labels = embeddings[kept], labels[kept]
            self.tune(in_chunks(self.observe, embeddings, labels), labels)

    def fit_known(self, embeddings: Tensor, labels: Tensor) -> None:
        """Fit whatever else the head takes from the known classes' training rows."""

    def known_logits(self, embeddings: Tensor) -> Tensor:
        logits: Tensor = self.linear(embeddings)
        return logits[:, : self.task.n_classes]

    def catch_all_lead(self, embeddings: Tensor) -> Tensor | None:
        if not self.task.catch_all:
            return None
        logits: Tensor = self.linear(embeddings)
        return logits[:, -1] - logits[:, :-1].amax(1)

    @one_thread()
    @torch.enable_grad()
    def solve(self, embeddings: Tensor, labels: Tensor) -> None:
        """Minimise the class-balanced loss plus a weight penalty, by L-BFGS."""
        outputs, features = self.linear.weight.shape
        weights, shape = balancing_weights(labels), (len(labels), max(features, outputs))
        centre = sum_by_parts(lambda part: weights[part] @ embeddings[part], *shape)

        def centred(start: int, stop: int) -> Tensor:
            return embeddings[start:stop] - centre

        rows_of = cache(centred) if embeddings.numel() <= _MAX_KEPT_VALUES else centred

        def squares(part: slice) -> Tensor:
            lengths: Tensor = rows_of(part.start, part.stop).norm(dim=1)
            return weights[part] @ lengths.square()

        scale = _ROW_LENGTH / sum_by_parts(squares, *shape).sqrt().clamp_min(1e-12)
        matrix, bias = torch.zeros(outputs, features), torch.zeros(outputs)
        unit = _BIAS_UNIT if features >= _WIDE else 1
        affordable = int(_BUDGET / embeddings.numel() / outputs)
        iterations = max(_MIN_ITERATIONS, min(_MAX_ITERATIONS, affordable))
        solver = torch.optim.LBFGS(
            [matrix, bias], max_iter=iterations, history_size=10, line_search_fn="strong_wolfe"
        )
        penalty = self.options.penalty * _ROW_LENGTH**2 / outputs

        def loss_and_gradients(part: slice) -> Tensor:
            rows = rows_of(part.start, part.stop)
            # With the rows second, the product takes up to 40% less time.
            logits = torch.addmm(unit * bias[:, None], matrix * scale, rows.T)
            loss = weights[part] @ self.loss(logits.requires_grad_().T, labels[part])
            (slopes,) = torch.autograd.grad(loss, logits)
            return torch.cat([loss.detach()[None], slopes.sum(1), (slopes @ rows).flatten()])

        def objective() -> Tensor:
            sums = sum_by_parts(loss_and_gradients, *shape)
            loss, of_bias, of_matrix = sums.split([1, outputs, matrix.numel()])
            bias.grad = unit * of_bias
            matrix.grad = scale * of_matrix.view_as(matrix) + 2 * penalty * matrix
            total: Tensor = loss[0] + penalty * matrix.square().sum()
            return total

        solver.step(objective)
        with torch.no_grad():
            self.linear.weight.copy_(matrix * scale)
            self.linear.bias.copy_(unit * bias - matrix @ centre * scale)


def log_odds_against(logits: Tensor, winner: Tensor) -> Tensor:
    """log((1 - p) / p) for the winner's softmax probability p, which itself rounds to 1."""
    is_winner = torch.arange(logits.shape[1], device=logits.device) == winner[:, None]
    others = logits.masked_fill(is_winner, -1e30).logsumexp(1)
    return others - logits.gather(1, winner[:, None])[:, 0]
