"""The processes, logger and Lightning trainer that `train` sets up from the config."""

import logging
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from pytorch_lightning import Trainer
from pytorch_lightning.loggers import CSVLogger, Logger, TensorBoardLogger

from openset.config.schema import Config
from openset.errors import OpenSetError
from openset.runtime.devices import choose_device
from openset.runtime.messages import log, silenced
from openset.runtime.processes import launched_layout
from openset.training.callbacks import Epochs, SafeCheckpointIO
from openset.training.network import NetworkTraining
from openset.training.optimiser import epochs_of
from openset.training.preparing import Run

_LIGHTNING = ("pytorch_lightning", "lightning_fabric")


def start_processes(config: Config) -> torch.device:
    """Start the other processes of a run on several devices. Returns this process's device."""
    device, (devices, nodes) = choose_device(config.device), _layout(config)
    present = {"cuda": torch.cuda.device_count(), "mps": 1}.get(device.type, devices)
    if devices > present:
        raise OpenSetError(f"{devices} {device} devices were asked for, and there are {present}")
    if devices * nodes == 1:
        return device
    with silenced(*_LIGHTNING):
        fabric = Fabric(accelerator=device.type, devices=devices, num_nodes=nodes, strategy="ddp")
        fabric.launch()
    if not fabric.is_global_zero:
        log.setLevel(logging.ERROR)
    return fabric.device


def make_logger(config: Config, folder: Path | None) -> Logger | None:
    if folder is None or config.training.logger == "none":
        return None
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
    module, (devices, nodes) = NetworkTraining().adopt(run), _layout(config)
    alone = devices * nodes == 1
    # Lightning's advice is about a trainer that the user did not make and cannot change.
    with silenced(*_LIGHTNING):
        trainer = Trainer(
            accelerator=device,
            devices=devices,
            num_nodes=nodes,
            strategy="auto" if alone else "ddp",
            precision=_precision(config, device),
            max_epochs=epochs_of(config),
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
            trainer.fit(module, ckpt_path=resume_from)
        except SystemExit:
            if trainer.interrupted:  # Lightning turns Ctrl-C and SIGTERM into an exit
                raise KeyboardInterrupt from None
            raise


def _layout(config: Config) -> tuple[int, int]:
    return launched_layout() or (config.training.devices, config.training.nodes)


def _precision(config: Config, device: str) -> Any:
    if config.training.precision != "auto":
        return config.training.precision
    if device != "cuda":
        return "32-true"
    return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
