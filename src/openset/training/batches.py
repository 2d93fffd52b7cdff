"""Batches for gradient training. Everything here pickles, as the `spawn` start method needs."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from openset.config.schema import Config
from openset.data.sample import Array, Checked, Sample
from openset.data.splits import Role, members_of, validation_role
from openset.errors import OpenSetError, UnreadableInputError
from openset.planning.preparing import Run
from openset.planning.recipe import batch_size_of
from openset.runtime.cores import usable_cores
from openset.runtime.processes import Processes

_MAX_WORKERS = 32


class Batch(NamedTuple):
    pixels: Tensor  # batch x size x size x 3 bytes
    labels: Tensor
    rows: Tensor


class _Files:
    """Paths in one array. A forked worker would copy each page of Python objects that it read."""

    def __init__(self, pictures: list[Checked]) -> None:
        self._paths = np.array([os.fsencode(one.sample.source) for one in pictures], np.bytes_)

    def __getitem__(self, row: int) -> Checked:
        path = os.fsdecode(self._paths[row])
        return Checked(Sample(path, path), [], 0)


def _is_file(picture: Checked) -> bool:
    """Whether its path is all that there is to read it from."""
    sample = picture.sample
    is_whole = sample.frame is None and sample.box is None
    return picture.values is None and is_whole and isinstance(sample.source, str | Path)


class Pictures(Dataset[Batch]):
    """Serves pixels from memory where the check kept them, and otherwise from the files."""

    def __init__(self, run: Run, role: Role) -> None:
        rows = np.flatnonzero(run.plan.roles == role)
        pictures = [run.plan.samples[row] for row in rows]
        self._pictures = _Files(pictures) if all(map(_is_file, pictures)) else pictures
        self._modality = run.model.modality
        self.labels = run.plan.labels[rows]
        self._resident: Tensor | None = None

    def keep_on(self, device: torch.device) -> None:
        """Hold all pixels as one tensor there, so that a batch is a single indexing."""
        self._resident = self._stack(range(len(self))).to(device)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitems__(self, rows: list[int]) -> Batch:
        indices = torch.tensor(rows)
        if self._resident is None:
            pixels = self._stack(rows)
        else:  # a blocking copy would wait for the steps that the device has yet to finish
            pixels = self._resident[indices.to(self._resident.device, non_blocking=True)]
        return Batch(pixels, torch.from_numpy(self.labels[rows]), indices)

    def _stack(self, rows: Iterable[int]) -> Tensor:
        return torch.from_numpy(np.stack([self._pixels(self._pictures[row]) for row in rows]))

    def _pixels(self, picture: Checked) -> Array:
        if picture.values is not None:
            return picture.values
        try:
            return self._modality.read(picture.sample)
        except UnreadableInputError as error:
            raise OpenSetError(f"{picture.sample.name} changed during the run: {error}") from None


def already_collated(batch: Batch) -> Batch:
    return batch


class BalancedSampler(DistributedSampler[int]):
    """Equally many rows of each class, in whole batches that the processes share out.

    The order depends on the seed and the epoch alone: not on the number of processes, nor on
    whether the run was resumed.
    """

    def __init__(self, dataset: Pictures, config: Config, epoch: Callable[[], int]) -> None:
        processes = Processes.current()
        super().__init__(dataset, processes.size, processes.rank, seed=config.seed)
        self._classes = members_of(dataset.labels)
        self._current_epoch = epoch
        self.batch_size = batch_size_per_process(config, len(dataset))
        self._steps = -(-len(dataset) // (self.batch_size * processes.size))

    def __len__(self) -> int:
        return self._steps * self.batch_size

    def __iter__(self) -> Iterator[int]:
        rng = np.random.default_rng([self.seed, self._current_epoch()])
        total = len(self) * self.num_replicas
        per_class = -(-total // len(self._classes))
        draws = [np.resize(rng.permutation(members), per_class) for members in self._classes]
        rows = np.concatenate(draws)
        yield from rng.permutation(rows)[self.rank : total : self.num_replicas].tolist()


def batch_size_per_process(config: Config, n_images: int) -> int:
    return max(2, batch_size_of(config, n_images) // Processes.current().size)


def training_batches(run: Run) -> DataLoader[Batch]:
    dataset, config, history = Pictures(run, Role.FIT), run.model.config, run.model.history
    # On resuming, Lightning starts the workers before it restores its own epoch count.
    sampler = BalancedSampler(dataset, config, lambda: len(history.curves))
    return _loader(run, dataset, sampler=sampler, batch_size=sampler.batch_size)


def validation_batches(run: Run) -> DataLoader[Batch] | list[Any]:
    dataset = Pictures(run, validation_role(run.plan.roles))
    return _loader(run, dataset, batch_size=run.model.batch_size) if len(dataset) else []


def _loader(run: Run, dataset: Pictures, **options: Any) -> DataLoader[Batch]:
    workers, device = run.model.config.training.workers, run.model.device
    in_memory = all(one.values is not None for one in run.plan.samples)
    if workers is None:
        workers = 0 if in_memory else min(_MAX_WORKERS, usable_cores() - 1)
    if resident := in_memory and not workers and device.type != "cpu":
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
