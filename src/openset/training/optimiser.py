"""Which optimiser trains a network, and at which rates."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR

from openset.backbones.families import trains_with_muon
from openset.data.splits import Role
from openset.planning.preparing import Run

_MOMENTUM = 0.6
_ITERATIONS = 3
# The polynomial a s + b s^3 + c s^5 drives each singular value s towards 1.
_A, _B, _C = 3.4445, -4.775, 2.0315


@dataclass(frozen=True)
class Rates:
    """Chosen on the training images of CIFAR-10, the signs, ETH-80 and Grocery."""

    scratch: float = 4e-3
    beside_muon: float = 1e-2
    finetune: float = 4e-4
    finetune_groups: int = 100  # on fewer independent examples, that rate spoils good features
    muon_factor: int = 15
    muon_steps: int = 500  # a longer run needs a lower rate
    finetune_head_factor: float = 2.5
    warm_up_share: float = 0.1


RATES = Rates()


def make_optimiser(
    run: Run, head: nn.Module, steps: int, dtype: torch.dtype, *, clips: bool
) -> Optimizer:
    """`head` holds the new layers, and `dtype` is the one that the network computes in."""
    config, backbone, plan = run.model.config, run.model.encoder, run.plan
    muon, usual = trains_with_muon(config), RATES.scratch
    if config.mode == "finetune":
        n_groups = len(np.unique(plan.groups[plan.roles == Role.FIT]))
        usual = RATES.finetune * min(1, n_groups / RATES.finetune_groups) ** 2
    rate = config.training.learning_rate or (RATES.beside_muon if muon else usual)
    # One kernel for all weights. Lightning cannot clip its gradients, nor Muon share its scaler.
    fused = run.model.device.type in ("cpu", "cuda") and not clips and dtype != torch.float16

    def groups(parameters: Iterable[nn.Parameter], rate: float) -> list[dict[str, Any]]:
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        kinds: dict[float, list[nn.Parameter]] = {config.training.weight_decay: [], 0.0: []}
        for parameter in trained:
            kinds[config.training.weight_decay * (parameter.ndim > 1)].append(parameter)
        return [{"params": p, "lr": rate, "weight_decay": decay} for decay, p in kinds.items() if p]

    if config.mode == "finetune":
        new = groups(head.parameters(), rate * RATES.finetune_head_factor)
        return AdamW([*new, *groups(backbone.parameters(), rate)], fused=fused)
    if not muon:
        return AdamW(groups([*backbone.parameters(), *head.parameters()], rate), fused=fused)
    filters = [parameter for parameter in backbone.parameters() if parameter.ndim == 4]
    others = [parameter for parameter in backbone.parameters() if parameter.ndim < 4]
    muon_rate = rate * RATES.muon_factor * min(1, math.sqrt(RATES.muon_steps / max(1, steps)))
    muon_group = {"params": filters, "lr": muon_rate, "muon": True}
    optimiser = MuonAndAdamW(
        [*groups([*others, *head.parameters()], rate), muon_group], fused=fused
    )
    optimiser.evens_in = dtype if dtype == torch.bfloat16 else torch.float32
    return optimiser


def make_schedule(optimiser: Optimizer, steps: int, taken: int) -> LambdaLR:
    """A straight rise and fall over all the steps, moved on by those that a resumed run took."""
    warm_up = max(1, round(RATES.warm_up_share * steps))

    def share(step: int) -> float:
        return max(0, min((step + 1) / warm_up, (steps - step) / (steps - warm_up + 1)))

    schedule = LambdaLR(optimiser, share)
    with warnings.catch_warnings(action="ignore"):  # that the optimiser has not stepped yet
        for _ in range(taken):
            schedule.step()
    return schedule


class MuonAndAdamW(AdamW):
    """Muon (Jordan et al. 2024) for convolutions, beside AdamW for all other weights.

    A step follows the momentum with its singular values evened out. torch's own Muon takes only
    matrices, and always computes in bfloat16, which is slow on most processors.

    Groups marked `muon` must hold convolutions that a batch normalisation follows.
    Their size then says nothing, so it is held fixed, and the rate is a share of it.
    """

    evens_in = torch.float32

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
        direction = evened(gradient.add(momentum, alpha=_MOMENTUM).flatten(1).to(self.evens_in))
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
