"""One training run, from DATA to a finished model."""

import logging
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import LambdaCallback
from pytorch_lightning.loggers import CSVLogger, Logger, TensorBoardLogger
from torch import nn

from openset.classifier import OpenSetClassifier, read_model
from openset.config import Config
from openset.devices import choose_device
from openset.distributed import Team, launched_layout
from openset.errors import OpenSetError
from openset.files import StrPath, check_output_file
from openset.messages import log, silenced
from openset.settings import ConfigSource
from openset.training.callbacks import Epochs, SafeCheckpointIO
from openset.training.datamodule import OpenSetDataModule
from openset.training.module import OpenSetModule
from openset.training.optimiser import epochs_of
from openset.training.tabular import with_array_label

_LAST_EPOCH = "last.ckpt"


def train(
    data: Any,
    config: ConfigSource = None,
    *,
    output: StrPath | None = None,
    backbone: nn.Module | str | None = None,
    source: OpenSetClassifier | StrPath | None = None,
    resume: bool = False,
    force: bool = False,
    **options: Any,
) -> OpenSetClassifier:
    """Train, fit and calibrate a model on DATA.

    DATA may also be a data frame, with `label`, or arrays `(X, y)`.
    `config` is a YAML path, a mapping or a `Config`, and `options` override its keys. `source` is
    a model whose backbone is reused. With `output`, the model is saved there, and the logs and the
    last finished epoch go to a `.run` folder beside it; without, nothing but the cache is written.
    """
    run_folder = last_epoch = None
    if output is not None:
        inputs = [data, config, source, options.get("weights")]
        check_output_file(Path(output), force=force, inputs=inputs)
        run_folder = Path(output).with_name(f"{Path(output).name}.run")
        last_epoch = run_folder / _LAST_EPOCH
    resume_from = _resume_point(last_epoch, resume=resume, force=force)
    if source is not None and not isinstance(source, OpenSetClassifier):
        source = read_model(source, backbone if isinstance(backbone, nn.Module) else None)
    module = OpenSetModule(
        with_array_label(data, config), backbone=backbone, source=source, **options
    )

    fit_module(module, data, run_folder, resume_from)

    def save() -> None:
        if output is not None and last_epoch is not None:
            module.model.save(output)
            last_epoch.unlink(missing_ok=True)
            log.info("Saved %s.", output)

    Team.current().first_does(save)
    return module.model


def fit_module(
    module: OpenSetModule,
    data: Any,
    run_folder: Path | None = None,
    resume_from: Path | None = None,
) -> None:
    # Lightning's advice is about a trainer that the user did not make and cannot change.
    with silenced("pytorch_lightning", "lightning_fabric"):
        trainer = _make_trainer(module.config, run_folder)
        if not trainer.is_global_zero:
            log.setLevel(logging.ERROR)
        try:
            trainer.fit(module, OpenSetDataModule(data), ckpt_path=resume_from)
        except SystemExit:
            if trainer.interrupted:  # Lightning turns Ctrl-C and SIGTERM into an exit
                raise KeyboardInterrupt from None
            raise


def _resume_point(last_epoch: Path | None, *, resume: bool, force: bool) -> Path | None:
    if resume and last_epoch is None:
        raise OpenSetError("resume needs the output of the run that was interrupted")
    if last_epoch is None or not last_epoch.exists():
        if resume:
            log.info("No epoch had finished, so the run starts from the beginning.")
        return None
    if not (resume or force):
        raise OpenSetError(
            f"{last_epoch.parent} holds an interrupted run; "
            "pass --resume to continue it, or --force to start again"
        )
    return last_epoch if resume else None


def _make_trainer(config: Config, run_folder: Path | None) -> Trainer:
    options, device = config.training, choose_device(config.device).type
    devices, nodes = launched_layout() or (options.devices, options.nodes)
    present = {"cuda": torch.cuda.device_count(), "mps": 1}.get(device, devices)
    if devices > present:
        raise OpenSetError(f"{devices} {device} devices were asked for, and there are {present}")
    trains = config.mode != "frozen"
    logger = _logger(config, run_folder)
    # A logger makes its folder at once, and a refused run should leave nothing behind.
    start_logging = LambdaCallback(
        on_fit_start=lambda trainer, _: setattr(trainer, "logger", logger)
    )
    return Trainer(
        accelerator=device,
        devices=devices,
        num_nodes=nodes,
        strategy="ddp" if devices * nodes > 1 else "auto",
        precision=_precision(config, device),
        max_epochs=epochs_of(config),
        logger=False,
        callbacks=[start_logging, Epochs(run_folder and run_folder / _LAST_EPOCH)]
        if trains
        else [start_logging],
        # One process needs no cluster, and Lightning would refuse a SLURM job of several tasks.
        plugins=[SafeCheckpointIO(), *([LightningEnvironment()] if devices * nodes == 1 else [])],
        enable_checkpointing=trains,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        benchmark=device == "cuda" or None,
    )


def _precision(config: Config, device: str) -> Any:
    if config.training.precision != "auto":
        return config.training.precision
    if device != "cuda":
        return "32-true"
    return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"


def _logger(config: Config, run_folder: Path | None) -> Logger | None:
    if run_folder is None or config.training.logger == "none":
        return None
    if config.training.logger == "csv":
        return CSVLogger(run_folder, name=None, flush_logs_every_n_steps=1)
    if not find_spec("tensorboard"):
        raise OpenSetError("training.logger: tensorboard is not installed; pip install tensorboard")
    return TensorBoardLogger(run_folder, name=None, default_hp_metric=False)
