"""The loaders of a run: its own, or those that the user's recipe asks for."""

from typing import Any

import torch
from torch.utils.data import DataLoader

from openset.data.splits import Role, validation_role
from openset.planning.preparing import Run
from openset.runtime.cores import usable_cores
from openset.training.batches import BalancedSampler, Batch, Pictures, already_collated
from openset.training.own_batches import SeededBatches, SeedingSampler, TransformedPictures

_MAX_WORKERS = 32


def training_batches(run: Run) -> Any:
    config, history = run.model.config, run.model.history
    if config.training.loader:
        return config.training.loader.build(TransformedPictures(run))
    dataset = SeededBatches(run) if config.training.transforms else Pictures(run, Role.FIT)
    kind = SeedingSampler if config.training.transforms else BalancedSampler
    # On resuming, Lightning starts the workers before it restores its own epoch count.
    sampler = kind(dataset, config, lambda: len(history.curves))
    return _loader(run, dataset, sampler=sampler, batch_size=sampler.batch_size)


def validation_batches(run: Run) -> DataLoader[Batch] | list[Any]:
    dataset = Pictures(run, validation_role(run.plan.roles))
    return _loader(run, dataset, batch_size=run.model.batch_size) if len(dataset) else []


def _loader(run: Run, dataset: Pictures | SeededBatches, **options: Any) -> DataLoader[Batch]:
    workers, device = run.model.config.training.workers, run.model.device
    is_ready = isinstance(dataset, Pictures) and all(c.values is not None for c in run.plan.samples)
    if workers is None:
        workers = 0 if is_ready else min(_MAX_WORKERS, usable_cores() - 1)
    if resident := is_ready and not workers and device.type != "cpu":
        assert isinstance(dataset, Pictures)
        dataset.keep_on(device)
    return DataLoader(
        dataset,
        collate_fn=already_collated,  # type: ignore[arg-type]
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=device.type == "cuda" and not resident,
        generator=torch.Generator(),  # so that starting a loader draws no shared random number
        **options,
    )
