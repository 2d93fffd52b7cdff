"""The training recipe: AdamW with a linear warm-up and a cosine decay."""

import math

from torch import nn
from torch.optim import AdamW
from torch.optim.lr_scheduler import LambdaLR

from openset.config import Config

_EPOCHS = {"scratch": 20, "finetune": 5, "frozen": 1}
_LEARNING_RATES = {"scratch": 4e-3, "finetune": 5e-5}
# A new head on a pretrained backbone has much further to go than the backbone has.
_FINETUNE_HEAD_FACTOR = 40
_WARM_UP_SHARE = 0.15


def epochs_of(config: Config) -> int:
    return config.training.epochs or _EPOCHS[str(config.mode)]


def make_optimiser(
    config: Config, backbone: nn.Module, head: nn.Module, steps: int
) -> tuple[AdamW, LambdaLR]:
    rate = config.training.learning_rate or _LEARNING_RATES[str(config.mode)]
    head_rate = rate * (_FINETUNE_HEAD_FACTOR if config.mode == "finetune" else 1)
    groups = [
        {
            "params": [
                p for p in module.parameters() if p.requires_grad and (p.ndim > 1) == decays
            ],
            "lr": module_rate,
            "weight_decay": config.training.weight_decay * decays,
        }
        for module, module_rate in ((backbone, rate), (head, head_rate))
        for decays in (True, False)
    ]
    warm_up = max(1, round(_WARM_UP_SHARE * steps))

    def factor(step: int) -> float:
        if step < warm_up:
            return (step + 1) / warm_up
        return (1 + math.cos(math.pi * min(1, (step - warm_up) / max(1, steps - warm_up)))) / 2

    optimiser = AdamW(groups)
    return optimiser, LambdaLR(optimiser, factor)
