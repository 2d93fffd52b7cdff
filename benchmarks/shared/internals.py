"""Every private name of `openset` that a benchmark uses."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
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
from openset.monitoring.looks import glimpse_of, looks_of
from openset.monitoring.tracker import Condition, Tracker
from openset.runtime.allocator import keep_freed_memory
from openset.runtime.devices import choose_device
from openset.training.modes.choose import choose_mode

__all__ = ["Monitor", "Observation", "Trial", "keep_freed_memory"]


def observe(
    model: OpenSetClassifier, files: Sequence[Any], *, looks: bool = False
) -> list[Observation]:
    """Each file's prediction and embedding. Unlike `model.embed`, this uses the cache."""
    samples = [Sample(row, file) for row, file in enumerate(files)]
    embedded, verdicts = model.predict_all(samples, None, model.frozen_cache())
    predictions = model.predictions_of(embedded, verdicts).values()
    glimpses = [glimpse_of(model.modality.read(sample)) for sample in samples if looks]
    seen = looks_of(glimpses) if looks else [None] * len(samples)
    return [*map(Observation, predictions, embedded.embeddings, seen)]


def new_tracker(model: OpenSetClassifier) -> Tracker:
    return Tracker(_monitor_of(model), Condition())


_monitor_of = lru_cache(maxsize=1)(Monitor)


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


def estimates_from_checks(
    model: OpenSetClassifier,
    files: Sequence[Path],
    seen: Sequence[Observation],
    truths: Sequence[str],
    *,
    per_day: int,
    streams: int,
) -> Iterator[Any]:
    """What the page would show after each stream of these inputs, without predicting them again."""
    from openset.serving.service import open_service

    scored: Any = [(Sample(row, files[row]), *one[:2]) for row, one in enumerate(seen)]
    truth_of = {
        sha256(file.read_bytes()).hexdigest(): one for file, one in zip(files, truths, strict=True)
    }
    with TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "model.ckpt")
        with closing(
            open_service(path, Path(folder) / "store", None, True, None, "cpu")
        ) as service:
            store = service.store
            for day in range(1, streams + 1):
                for part in np.array_split(np.random.default_rng(day).permutation(len(seen)), 4):
                    service.spot_checks.choose(
                        service.live, [scored[row] for row in part], per_day, day
                    )
                checks = store.checks.open(per_day, {})
                store.decisions.answer_checks("a", {c.number: truth_of[c.digest] for c in checks})
                yield service.status()["checks"]["estimates"][0]
                store.rejects.delete(range(store.rejects.latest() + 1)[-20 * per_day :])
