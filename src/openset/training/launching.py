"""Where a run takes place, and where it logs. Lightning is imported only by a run that needs it."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from openset.config.schema import Config
from openset.errors import OpenSetError
from openset.runtime.devices import choose_device
from openset.runtime.files import atomic_write
from openset.runtime.processes import Processes, launched_layout

_VERSION = "version_"


def layout_of(config: Config) -> tuple[int, int]:
    """Devices per machine, and machines."""
    return launched_layout() or (config.training.devices, config.training.nodes)


def start_processes(config: Config) -> torch.device:
    """Start the other processes of a run on several devices. Returns this process's device."""
    device, (devices, nodes) = choose_device(config.device), layout_of(config)
    present = {"cuda": torch.cuda.device_count(), "mps": 1}.get(device.type, devices)
    if devices > present:
        raise OpenSetError(f"{devices} {device} devices were asked for, and there are {present}")
    if devices * nodes == 1:
        return device
    from openset.training.lightning.trainer import launch

    return launch(device, devices, nodes)


def loggers_for(config: Config, folder: Path | None) -> list[Any]:
    """Lightning's loggers, or a `CurveLogger`."""
    if isinstance(config.training.logger, list):
        from openset.training.lightning.own_parts import own_loggers

        return own_loggers(config.training.logger)
    if folder is None or config.training.logger == "none":
        return []
    if config.mode == "frozen" and config.training.logger == "csv":
        return [CurveLogger(folder)]
    from openset.training.lightning.trainer import make_logger

    return [make_logger(config, folder)]


class CurveLogger:
    """Writes a frozen run's few points as Lightning's `CSVLogger` would, and in the same place."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._rows: list[dict[str, float]] = []

    def log_metrics(self, metrics: Mapping[str, float], step: int) -> None:
        self._rows.append({**metrics, "step": step})

    def finalize(self, status: str) -> None:
        if not self._rows or Processes.current().rank:
            return
        numbers = (path.name.removeprefix(_VERSION) for path in self._folder.glob(f"{_VERSION}*"))
        version = 1 + max((int(number) for number in numbers if number.isdecimal()), default=-1)
        with atomic_write(self._folder / f"{_VERSION}{version}" / "metrics.csv", text=True) as out:
            writer = csv.DictWriter(out, sorted(set().union(*self._rows)))
            writer.writeheader()
            writer.writerows(self._rows)
