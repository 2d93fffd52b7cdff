"""The optimiser, schedule, loggers and callbacks of a user's recipe, as Lightning takes them."""

from collections.abc import Sequence
from typing import Any

from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger
from torch.optim import Optimizer, lr_scheduler

from openset.config.components import Component
from openset.config.options import TrainingOptions
from openset.errors import OpenSetError

_STEPPED_BY_BATCH = lr_scheduler.OneCycleLR, lr_scheduler.CyclicLR


def built(key: str, component: Component, kind: type, *first: Any) -> Any:
    if not isinstance(part := component.build(*first), kind):
        raise OpenSetError(f"training.{key}: {component.class_path} is no {kind.__name__}")
    return part


def own_loggers(components: Sequence[Component]) -> list[Logger]:
    return [built("logger", one, Logger) for one in components]


def own_callbacks(training: TrainingOptions) -> list[Callback]:
    return [built("callbacks", one, Callback) for one in training.callbacks]


def own_schedule(training: TrainingOptions, optimiser: Optimizer) -> dict[str, Any]:
    assert training.lr_scheduler
    scheduler: Any = built(
        "lr_scheduler", training.lr_scheduler, lr_scheduler.LRScheduler, optimiser
    )
    usual = "step" if isinstance(scheduler, _STEPPED_BY_BATCH) else "epoch"
    return {
        "scheduler": scheduler,
        "interval": training.lr_interval or usual,
        "monitor": "val_loss",
    }
