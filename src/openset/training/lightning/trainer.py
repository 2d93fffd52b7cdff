"""The processes, logger and Lightning trainer that `train` sets up from the config."""

import logging
import math
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.loggers import CSVLogger, Logger, TensorBoardLogger
from pytorch_lightning.plugins.io import TorchCheckpointIO

from openset.config.schema import Config
from openset.data.splits import Role
from openset.errors import OpenSetError
from openset.model.classifier import OpenSetClassifier
from openset.model.file import read_checkpoint, write_checkpoint
from openset.planning.preparing import Run
from openset.runtime.devices import has_fast_bfloat16, memory_advice, name_of
from openset.runtime.messages import log, progress, silenced
from openset.runtime.threads import one_thread
from openset.training.launching import layout_of
from openset.training.lightning.network import NetworkTraining
from openset.training.optimiser import epochs_of

_LIGHTNING = ("pytorch_lightning", "lightning_fabric")
_PRECISIONS = {"32-true": "float32", "16-mixed": "float16", "bf16-mixed": "bfloat16"}
_LONG_RUN = 100_000  # images seen; a shorter run of a small network gains little from bfloat16
# Weights x pixels x batch. Below this, a step of small-cnn on CIFAR-10 was as fast on one thread as
# on two, and three times as fast beside another busy process, such as a loader.
_TINY_STEP = 2e9


def launch(device: torch.device, devices: int, nodes: int) -> torch.device:
    """Start the run's other processes. Returns this process's device."""
    with silenced(*_LIGHTNING):
        fabric = Fabric(accelerator=device.type, devices=devices, num_nodes=nodes, strategy="ddp")
        fabric.launch()
    if not fabric.is_global_zero:
        log.setLevel(logging.ERROR)
    return fabric.device


def make_logger(config: Config, folder: Path) -> Logger:
    if config.training.logger == "csv":
        return CSVLogger(folder, name=None, flush_logs_every_n_steps=1)
    if not find_spec("tensorboard"):
        raise OpenSetError("training.logger: tensorboard is not installed; pip install tensorboard")
    return TensorBoardLogger(folder, name=None, default_hp_metric=False)


def train_network(
    run: Run,
    logger: Logger | None = None,
    last_epoch: Path | None = None,
    resume_from: Path | None = None,
) -> None:
    """Each finished epoch is saved to `last_epoch`."""
    config, device = run.model.config, run.model.device.type
    module, (devices, nodes) = NetworkTraining().adopt(run), layout_of(config)
    alone, n_images = devices * nodes == 1, int((run.plan.roles == Role.FIT).sum())
    epochs = epochs_of(config, n_images)
    precision = _precision(run.model, epochs * n_images)
    log.info("Training on the %s, in %s.", name_of(run.model.device), _PRECISIONS[precision])
    # Lightning's advice is about a trainer that the user did not make and cannot change.
    with silenced(*_LIGHTNING):
        trainer = Trainer(
            accelerator=device,
            devices=devices,
            num_nodes=nodes,
            strategy="auto" if alone else "ddp",
            precision=precision,
            max_epochs=epochs,
            logger=logger or False,
            callbacks=[Epochs(last_epoch)],
            # One process needs no cluster, and Lightning would refuse a SLURM job of several tasks.
            plugins=[SafeCheckpointIO(), *([LightningEnvironment()] if alone else [])],
            enable_progress_bar=False,
            enable_model_summary=False,
            num_sanity_val_steps=0,
            benchmark=device == "cuda" or None,
        )
        try:
            # A smaller batch would train another network, so that choice is the user's.
            advice = f"lower training.batch_size from {config.training.batch_size}"
            with (
                memory_advice(advice),
                one_thread() if _has_tiny_steps(run.model) else nullcontext(),
            ):
                trainer.fit(module, ckpt_path=resume_from)
        except SystemExit:
            if trainer.interrupted:  # Lightning turns Ctrl-C and SIGTERM into an exit
                raise KeyboardInterrupt from None
            raise


def _has_tiny_steps(model: OpenSetClassifier) -> bool:
    weights = sum(one.numel() for one in model.encoder.parameters())
    work = weights * math.prod(model.modality.shape[:2]) * model.config.training.batch_size
    return model.device.type == "cpu" and work < _TINY_STEP


def _precision(model: OpenSetClassifier, images_seen: int) -> Any:
    asked, is_fast = model.config.training.precision, has_fast_bfloat16(model.device)
    if asked != "auto":
        return asked
    if model.device.type == "cuda":
        return "bf16-mixed" if is_fast else "16-mixed"
    is_worth_it = model.runtime.uses_bfloat16 or (
        images_seen >= _LONG_RUN and not _has_tiny_steps(model)
    )
    return "bf16-mixed" if is_fast and is_worth_it else "32-true"


class SafeCheckpointIO(TorchCheckpointIO):
    """Atomic writes, and reads that run nothing."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        write_checkpoint(checkpoint, path)

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(path)


class Epochs(Checkpoint):
    """Shows each epoch's progress and figures, and saves it for `--resume` if given a path.

    Lightning calls a `Checkpoint` after the module, so the epoch's figures are there.
    """

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._bar = ExitStack()
        self._advance: Callable[[int], None] | None = None

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        bar = progress(_title(trainer), int(trainer.num_training_batches))
        self._advance = self._bar.enter_context(bar)

    def on_train_batch_end(self, *args: Any, **kwargs: Any) -> None:
        if self._advance:
            self._advance(1)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar.close()
        if self._path:
            trainer.save_checkpoint(self._path, weights_only=False)
        figures = (f"{name} {float(v):.3f}" for name, v in sorted(trainer.callback_metrics.items()))
        log.info("%s: %s", _title(trainer), ", ".join(figures))

    def on_exception(self, *args: Any, **kwargs: Any) -> None:
        self._bar.close()


def _title(trainer: Trainer) -> str:
    return f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}"
