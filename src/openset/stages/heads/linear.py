"""The base of heads that read a linear layer's logits and train by gradient."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from openset.config.options import LinearOptions
from openset.stages.heads.base import Head
from openset.stages.stage import Task
from openset.vectors.geometry import CHUNK, balancing_weights, in_chunks

_MAX_ITERATIONS = 100
_MIN_ITERATIONS = 15
# Multiplications that a solve may spend on its logits before it gets fewer iterations.
_BUDGET = 3e11
# Rows are scaled to this length, at which L-BFGS needs the fewest steps.
_ROW_LENGTH = 10.0


class LinearHead(Head):
    """`linear` is trained with the backbone or, on a frozen one, solved for in `fit`."""

    needs_two_classes = trains_by_gradient = True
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
            embeddings, labels = embeddings[known], labels[known]
        with torch.no_grad():
            self.fit_known(embeddings, labels)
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

    @torch.enable_grad()
    def solve(self, embeddings: Tensor, labels: Tensor) -> None:
        """Minimise the class-balanced loss plus a weight penalty, by L-BFGS."""
        weights = balancing_weights(labels)
        centre = weights @ embeddings
        rows = embeddings - centre
        scale = _ROW_LENGTH / (weights @ rows.norm(dim=1).square()).sqrt().clamp_min(1e-12)
        rows *= scale

        outputs, features = self.linear.weight.shape
        matrix = torch.zeros(outputs, features, requires_grad=True)
        bias = torch.zeros(outputs, requires_grad=True)
        iterations = max(_MIN_ITERATIONS, min(_MAX_ITERATIONS, _BUDGET / rows.numel() / outputs))
        solver = torch.optim.LBFGS(
            [matrix, bias], max_iter=int(iterations), history_size=10, line_search_fn="strong_wolfe"
        )

        def objective() -> Tensor:
            solver.zero_grad()
            total = self.options.penalty * _ROW_LENGTH**2 * matrix.square().sum() / outputs
            total.backward()
            for start in range(0, len(rows), CHUNK):
                part = slice(start, start + CHUNK)
                loss = weights[part] @ self.loss(rows[part] @ matrix.T + bias, labels[part])
                loss.backward()
                total = total.detach() + loss.detach()
            return total

        solver.step(objective)
        with torch.no_grad():
            self.linear.weight.copy_(matrix * scale)
            self.linear.bias.copy_(bias - matrix @ centre * scale)


def log_odds_against(logits: Tensor, winner: Tensor) -> Tensor:
    """log((1 - p) / p) for the winner's softmax probability p, which itself rounds to 1."""
    is_winner = torch.arange(logits.shape[1], device=logits.device) == winner[:, None]
    others = logits.masked_fill(is_winner, -1e30).logsumexp(1)
    return others - logits.gather(1, winner[:, None])[:, 0]
