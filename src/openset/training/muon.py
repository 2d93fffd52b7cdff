"""Muon (Jordan et al. 2024) for convolutions, beside AdamW for all other weights.

A step follows the momentum with its singular values evened out, so that every direction of a layer
learns at about the same rate. torch's own Muon takes only matrices, and computes in bfloat16,
which is slow on most processors.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim import AdamW

_MOMENTUM = 0.6
_ITERATIONS = 3
# The polynomial a s + b s^3 + c s^5 drives each singular value s towards 1.
_A, _B, _C = 3.4445, -4.775, 2.0315


class MuonAndAdamW(AdamW):
    """Groups marked `muon` must hold convolutions that a batch normalisation follows.

    Their size then says nothing, so it is held fixed, and the rate is a share of it.
    """

    def step(self, closure: Any = None) -> Any:
        # First, while it can see every group: Lightning's closure also clears the gradients.
        with torch.enable_grad():
            loss = closure() if closure else None
        every = self.param_groups
        self.param_groups = [group for group in every if not group.get("muon")]
        try:
            super().step()
        finally:
            self.param_groups = every
        with torch.no_grad():
            for group in (group for group in every if group.get("muon")):
                for weight in (weight for weight in group["params"] if weight.grad is not None):
                    self._move(weight, group["lr"])
        return loss

    def _move(self, weight: Tensor, rate: float) -> None:
        state, gradient = self.state[weight], weight.grad
        assert gradient is not None
        if not state:  # AdamW expects a count of steps in every state that it loads
            state.update(momentum=torch.zeros_like(weight), step=torch.tensor(0.0))
        momentum = state["momentum"].mul_(_MOMENTUM).add_(gradient)
        direction = evened(gradient.add(momentum, alpha=_MOMENTUM).flatten(1))
        weight.mul_(len(weight) ** 0.5 / weight.norm()).sub_(direction.view_as(weight), alpha=rate)


def evened(matrix: Tensor) -> Tensor:
    """Near U V^T of its singular value decomposition, by Newton-Schulz iterations."""
    if len(matrix) > matrix.shape[1]:
        return evened(matrix.T).T.contiguous()
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(
            matrix, torch.addmm(gram, gram, gram, beta=_B, alpha=_C), matrix, beta=_A
        )
    return matrix
