"""The training recipes: how long, at which rates, and which layers."""

import math
import warnings
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

from torch import nn
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR

from openset.config.schema import Config
from openset.training.muon import MuonAndAdamW

_SCRATCH_EPOCHS = 20
_FINETUNE_EPOCHS = 3, 10
_FINETUNE_IMAGES = 1800  # seen in all; within those epochs
_RATES = {"scratch": 4e-3, "muon": 1e-2, "finetune": 4e-4}
_MUON_FACTOR = 15
_MUON_STEPS = 500  # a longer run needs a lower rate
_FINETUNE_HEAD_FACTOR = 10
_LOWEST_LAYER_FACTOR = 0.3  # early layers find edges, which need little change
_WARM_UP_SHARE = 0.1


def epochs_of(config: Config, n_images: int) -> int:
    fewest, most = _FINETUNE_EPOCHS
    finetuning = max(fewest, min(most, round(_FINETUNE_IMAGES / n_images)))
    return config.training.epochs or (finetuning if config.mode == "finetune" else _SCRATCH_EPOCHS)


def depths_of(backbone: nn.Module) -> dict[nn.Parameter, float]:
    """From near 0 for the first layer to 1 for the last. A bias goes with the weights before it."""
    parameters = list(backbone.parameters())
    counts = list(accumulate(int(parameter.ndim > 1) for parameter in parameters))
    return {p: count / max(1, counts[-1]) for p, count in zip(parameters, counts, strict=True)}


def make_optimiser(
    config: Config, backbone: nn.Module, head: nn.Module, steps: int, *, muon: bool
) -> Optimizer:
    recipe = "muon" if muon else str(config.mode)
    rate = config.training.learning_rate or _RATES[recipe]

    def groups(parameters: Iterable[nn.Parameter], rate: float) -> list[dict[str, Any]]:
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        kinds: dict[float, list[nn.Parameter]] = {config.training.weight_decay: [], 0.0: []}
        for parameter in trained:
            kinds[config.training.weight_decay * (parameter.ndim > 1)].append(parameter)
        return [{"params": p, "lr": rate, "weight_decay": decay} for decay, p in kinds.items() if p]

    if recipe == "finetune":
        layers: dict[float, list[nn.Parameter]] = {}
        for parameter, depth in depths_of(backbone).items():
            layers.setdefault(depth, []).append(parameter)
        span = 1 - config.training.fixed_share
        found = groups(head.parameters(), rate * _FINETUNE_HEAD_FACTOR)
        for depth, layer in layers.items():
            found += groups(layer, rate * _LOWEST_LAYER_FACTOR ** ((1 - depth) / span))
        return AdamW(found)
    if not muon:
        return AdamW(groups([*backbone.parameters(), *head.parameters()], rate))
    filters = [parameter for parameter in backbone.parameters() if parameter.ndim == 4]
    others = [parameter for parameter in backbone.parameters() if parameter.ndim < 4]
    muon_rate = rate * _MUON_FACTOR * min(1, math.sqrt(_MUON_STEPS / max(1, steps)))
    muon_group = {"params": filters, "lr": muon_rate, "muon": True}
    return MuonAndAdamW([*groups([*others, *head.parameters()], rate), muon_group])


def make_schedule(optimiser: Optimizer, steps: int, taken: int) -> LambdaLR:
    """A straight rise and fall over all the steps, moved on by those that a resumed run took."""
    warm_up = max(1, round(_WARM_UP_SHARE * steps))

    def share(step: int) -> float:
        return max(0, min((step + 1) / warm_up, (steps - step) / (steps - warm_up + 1)))

    schedule = LambdaLR(optimiser, share)
    with warnings.catch_warnings(action="ignore"):  # that the optimiser has not stepped yet
        for _ in range(taken):
            schedule.step()
    return schedule
