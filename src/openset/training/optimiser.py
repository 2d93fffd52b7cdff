"""The training recipes: how long, at which rates, and which layers."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR

from openset.config.schema import Config

_MOMENTUM = 0.6
_ITERATIONS = 3
# The polynomial a s + b s^3 + c s^5 drives each singular value s towards 1.
_A, _B, _C = 3.4445, -4.775, 2.0315


@dataclass(frozen=True)
class Recipe:
    """Chosen on training images: those of CIFAR-10 from scratch, and of the signs to fine-tune."""

    scratch_epochs: int = 20
    finetune_epochs: tuple[int, int] = 3, 10
    finetune_images: int = 1800  # seen in all; within those epochs
    scratch_rate: float = 4e-3
    rate_beside_muon: float = 1e-2
    finetune_rate: float = 4e-4
    muon_factor: int = 15
    muon_steps: int = 500  # a longer run needs a lower rate
    finetune_head_factor: int = 10
    lowest_layer_factor: float = 0.3  # early layers find edges, which need little change
    warm_up_share: float = 0.1


RECIPE = Recipe()


def epochs_of(config: Config, n_images: int) -> int:
    fewest, most = RECIPE.finetune_epochs
    finetuning = max(fewest, min(most, round(RECIPE.finetune_images / n_images)))
    usual = finetuning if config.mode == "finetune" else RECIPE.scratch_epochs
    return config.training.epochs or usual


def depths_of(backbone: nn.Module) -> dict[nn.Parameter, float]:
    """From near 0 for the first layer to 1 for the last. A bias goes with the weights before it."""
    parameters = list(backbone.parameters())
    counts = list(accumulate(int(parameter.ndim > 1) for parameter in parameters))
    return {p: count / max(1, counts[-1]) for p, count in zip(parameters, counts, strict=True)}


def make_optimiser(
    config: Config, backbone: nn.Module, head: nn.Module, steps: int, *, muon: bool
) -> Optimizer:
    usual = RECIPE.finetune_rate if config.mode == "finetune" else RECIPE.scratch_rate
    rate = config.training.learning_rate or (RECIPE.rate_beside_muon if muon else usual)

    def groups(parameters: Iterable[nn.Parameter], rate: float) -> list[dict[str, Any]]:
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        kinds: dict[float, list[nn.Parameter]] = {config.training.weight_decay: [], 0.0: []}
        for parameter in trained:
            kinds[config.training.weight_decay * (parameter.ndim > 1)].append(parameter)
        return [{"params": p, "lr": rate, "weight_decay": decay} for decay, p in kinds.items() if p]

    if config.mode == "finetune":
        layers: dict[float, list[nn.Parameter]] = {}
        for parameter, depth in depths_of(backbone).items():
            layers.setdefault(depth, []).append(parameter)
        span = 1 - config.training.fixed_share
        found = groups(head.parameters(), rate * RECIPE.finetune_head_factor)
        for depth, layer in layers.items():
            found += groups(layer, rate * RECIPE.lowest_layer_factor ** ((1 - depth) / span))
        return AdamW(found)
    if not muon:
        return AdamW(groups([*backbone.parameters(), *head.parameters()], rate))
    filters = [parameter for parameter in backbone.parameters() if parameter.ndim == 4]
    others = [parameter for parameter in backbone.parameters() if parameter.ndim < 4]
    muon_rate = rate * RECIPE.muon_factor * min(1, math.sqrt(RECIPE.muon_steps / max(1, steps)))
    muon_group = {"params": filters, "lr": muon_rate, "muon": True}
    return MuonAndAdamW([*groups([*others, *head.parameters()], rate), muon_group])


def make_schedule(optimiser: Optimizer, steps: int, taken: int) -> LambdaLR:
    """A straight rise and fall over all the steps, moved on by those that a resumed run took."""
    warm_up = max(1, round(RECIPE.warm_up_share * steps))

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
    matrices, and computes in bfloat16, which is slow on most processors.

    Groups marked `muon` must hold convolutions that a batch normalisation follows.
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
