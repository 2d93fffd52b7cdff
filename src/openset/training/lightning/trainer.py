"""The processes, logger and Lightning trainer that `train` sets up from the config."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint, ProgressBar
from pytorch_lightning.loggers import CSVLogger, Logger, TensorBoardLogger
from pytorch_lightning.plugins.io import TorchCheckpointIO

from openset.config.schema import Config
from openset.errors import OpenSetError
from openset.model.file import read_checkpoint, write_checkpoint
from openset.planning.preparing import Run
from openset.planning.recipe import batch_size_of, epochs_of
from openset.runtime.devices import has_fast_bfloat16, memory_advice, name_of
from openset.runtime.messages import counted, log, progress, silenced
from openset.runtime.processes import Processes
from openset.runtime.threads import one_thread
from openset.training.launching import layout_of
from openset.training.lightning.network import NetworkTraining
from openset.training.lightning.own_parts import own_callbacks

_LIGHTNING = ("pytorch_lightning", "lightning_fabric")
_PRECISIONS = {"32-true": "float32", "16-mixed": "float16", "bf16-mixed": "bfloat16"}
_LONG_RUN = 10_000  # images seen; a shorter run of a small network gains little from bfloat16
_GRAPH_DEVICES = ["cuda"]
_MAX_LINES = 20
_SAVING_SHARE = 0.02  # of the time. A GPU can finish an epoch sooner than a disk can save it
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
    """One that the config names by a word."""
    if config.training.logger == "csv":
        return CSVLogger(folder, name=None, flush_logs_every_n_steps=1)
    if not find_spec("tensorboard"):
        raise OpenSetError("training.logger: tensorboard is not installed; pip install tensorboard")
    return TensorBoardLogger(folder, name=None, default_hp_metric=False)


def train_network(
    run: Run,
    loggers: Sequence[Logger] = (),
    last_epoch: Path | None = None,
    resume_from: Path | None = None,
) -> None:
    """Each finished epoch is saved to `last_epoch`."""
    config, device = run.model.config, run.model.device.type
    module, (devices, nodes) = NetworkTraining().adopt(run), layout_of(config)
    alone, n_images = devices * nodes == 1, run.plan.n_training
    epochs, batch_size = epochs_of(config, n_images), batch_size_of(config, n_images)
    is_tiny, precision = _has_tiny_steps(run), _precision(run)
    module.captures_step = device in _GRAPH_DEVICES and alone and module.has_static_step
    details = counted(epochs, "epoch"), name_of(run.model.device), _PRECISIONS[precision]
    log.info("Training for %s on the %s, in %s.", *details)
    callbacks = own_callbacks(config.training)
    # Lightning's advice is about a trainer that the user did not make and cannot change.
    with silenced(*_LIGHTNING):
        trainer = Trainer(
            accelerator=device,
            devices=devices,
            num_nodes=nodes,
            strategy="auto" if alone else "ddp",
            precision=precision,
            max_epochs=epochs,
            logger=list(loggers) or False,
            callbacks=[*callbacks, Epochs(last_epoch)],
            # One process needs no cluster, and Lightning would refuse a SLURM job of several tasks.
            plugins=[SafeCheckpointIO(), *([LightningEnvironment()] if alone else [])],
            enable_progress_bar=any(isinstance(one, ProgressBar) for one in callbacks),
            enable_model_summary=False,
            num_sanity_val_steps=0,
            benchmark=device == "cuda" or None,
        )
        try:
            # A smaller batch would train another network, so that choice is the user's.
            advice = f"lower training.batch_size from {batch_size}"
            with (
                memory_advice(advice),
                one_thread() if is_tiny else nullcontext(),
            ):
                trainer.fit(module, ckpt_path=resume_from)
        except SystemExit:
            if trainer.interrupted:  # Lightning turns Ctrl-C and SIGTERM into an exit
                raise KeyboardInterrupt from None
            raise
        except MisconfigurationException as error:  # of a callback or a schedule of the user's
            raise OpenSetError(str(error)) from error


def _has_tiny_steps(run: Run) -> bool:
    model, batch_size = run.model, batch_size_of(run.model.config, run.plan.n_training)
    weights = sum(one.numel() for one in model.encoder.parameters())
    work = weights * math.prod(model.modality.shape[:2]) * batch_size
    return model.device.type == "cpu" and work < _TINY_STEP


def _precision(run: Run) -> Any:
    model, n_images = run.model, run.plan.n_training
    asked, is_fast = model.config.training.precision, has_fast_bfloat16(model.device)
    if asked != "auto":
        return asked
    if model.device.type == "cuda":
        return "bf16-mixed" if is_fast else "16-mixed"
    is_long = epochs_of(model.config, n_images) * n_images >= _LONG_RUN
    is_worth_it = model.runtime.uses_bfloat16 or (is_long and not _has_tiny_steps(run))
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
    """Shows the run's progress and figures, and saves epochs for `--resume` if given a path.

    Lightning calls a `Checkpoint` after the module, so the epoch's figures are there.
    """

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._next_save = 0.0
        self._bar = ExitStack()
        self._advance: Callable[[int], None] | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        steps = int(trainer.estimated_stepping_batches) - trainer.global_step
        self._advance = self._bar.enter_context(progress("Training", steps))

    def on_train_batch_end(self, *args: Any, **kwargs: Any) -> None:
        if self._advance:
            self._advance(1)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epoch, epochs = trainer.current_epoch + 1, trainer.max_epochs or 0
        is_due = Processes.current().run_on_first(lambda: time.monotonic() >= self._next_save)
        if self._path and (is_due or epoch == epochs):
            start = time.monotonic()
            trainer.save_checkpoint(self._path, weights_only=False)
            self._next_save = start + (time.monotonic() - start) / _SAVING_SHARE
        if epoch == epochs or not epoch % math.ceil(epochs / _MAX_LINES):
            figures = sorted(trainer.callback_metrics.items())
            listed = ", ".join(f"{name} {float(value):.3f}" for name, value in figures)
            log.info("Epoch %d/%d: %s", epoch, epochs, listed)

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        self._bar.close()

    on_exception = on_train_end
