"""Every private name of `openset` that a benchmark uses."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from torch import Tensor

from openset import OpenSetClassifier
from openset.config.merging import make_config
from openset.data.images.bursts import find_bursts
from openset.data.sample import Array, Sample
from openset.data.splits import Role
from openset.evaluation.trials import Trial, try_methods
from openset.monitoring.drift import Monitor, Observation
from openset.runtime.allocator import keep_freed_memory
from openset.runtime.devices import choose_device
from openset.training.modes.choose import choose_mode

__all__ = ["Monitor", "Observation", "Trial", "keep_freed_memory"]


def observe(model: OpenSetClassifier, files: Sequence[Path]) -> list[Observation]:
    """Each file's prediction and embedding. Unlike `model.embed`, this uses the cache."""
    samples = [Sample(row, file) for row, file in enumerate(files)]
    embedded, verdicts = model.predict_all(samples, None, model.frozen_cache())
    predictions = model.predictions_of(embedded, verdicts).values()
    return [*map(Observation, predictions, embedded.embeddings)]


def embed(model: OpenSetClassifier, files: Sequence[Path]) -> Array:
    return np.array([one.embedding for one in observe(model, files)])


def bursts_of(model: OpenSetClassifier, files: Sequence[Path]) -> Array:
    """The number of each file's burst."""
    labels = np.unique([file.parent.name for file in files], return_inverse=True)[1]
    return find_bursts(labels, model.config.calibration.burst_cut, embeddings=embed(model, files))


def linear_probe(trial: Trial) -> tuple[Any, Tensor, Tensor]:
    """The head's linear layer, and the embeddings and labels that it was fitted on."""
    fitted = trial.examples[trial.examples.have(Role.FIT)]
    return trial.model.pipeline.head.linear.cpu(), fitted.embeddings, fitted.labels


def metrics_by_head(trial: Trial, heads: Sequence[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """On the trial's network. A head with another loss gets a linear layer of its own."""
    methods = [make_config(trial.model.config, {"head": head}) for head in heads]
    return ((method.head, metrics) for method, metrics in try_methods(trial, methods))


def chosen_mode(data: Path, **settings: Any) -> str:
    """What `--mode auto` would go on to train."""
    return str(choose_mode(data, {"mode": "auto", **settings}, choose_device("auto")).config.mode)


def forced_bfloat16(on: bool) -> AbstractContextManager[object]:
    """As on a device that has, or lacks, instructions for bfloat16."""
    return patch("openset.engine.torch_runtime.has_fast_bfloat16", return_value=on)
