"""The training recipe: AdamW with a linear warm-up and a cosine decay."""

import warnings

from torch import nn
from torch.optim import AdamW
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR, SequentialLR

from openset.config.schema import Config

_EPOCHS = {"scratch": 20, "finetune": 5}
_LEARNING_RATES = {"scratch": 4e-3, "finetune": 5e-5}
# A new head on a pretrained backbone has much further to go than the backbone has.
_FINETUNE_HEAD_FACTOR = 40
_WARM_UP_SHARE = 0.15


def epochs_of(config: Config) -> int:
    return config.training.epochs or _EPOCHS[str(config.mode)]


def make_optimiser(config: Config, backbone: nn.Module, head: nn.Module) -> AdamW:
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
    return AdamW(groups)


def make_schedule(optimiser: AdamW, steps: int, taken: int) -> SequentialLR:
    """The schedule over all the steps, moved on by those that a resumed run has taken."""
    warm_up = max(1, round(_WARM_UP_SHARE * steps))
    rise = LinearLR(optimiser, 1 / warm_up, total_iters=warm_up - 1)
    fall = CosineAnnealingLR(optimiser, max(1, steps - warm_up))
    schedule = SequentialLR(optimiser, [rise, fall], [warm_up])
    with warnings.catch_warnings(action="ignore"):  # that the optimiser has not stepped yet
        for _ in range(taken):
            schedule.step()
    return schedule
