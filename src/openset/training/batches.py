"""Batches for gradient training. Everything here pickles, as the `spawn` start method needs."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset, DistributedSampler

from openset.config.schema import Config
from openset.data.images.modality import Images
from openset.data.images.reading import read_upright
from openset.data.sample import Array, Checked, Sample
from openset.data.splits import Role, members_of
from openset.errors import OpenSetError, UnreadableInputError
from openset.planning.preparing import Run
from openset.planning.recipe import batch_size_of
from openset.runtime.processes import Processes


class Batch(NamedTuple):
    pixels: Tensor  # batch x size x size x 3 bytes, or floats with the channels second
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
        return torch.from_numpy(np.stack([self.pixels(row) for row in rows]))

    def pixels(self, row: int) -> Array:
        picture = self._pictures[row]
        if picture.values is not None:
            return picture.values
        with _unchanged(picture):
            return self._modality.read(picture.sample)

    def upright(self, row: int) -> Image.Image:
        """At its full size."""
        with _unchanged(picture := self._pictures[row]):
            return read_upright(picture.sample.source, cast(Images, self._modality).preprocessing)


@contextmanager
def _unchanged(picture: Checked) -> Iterator[None]:
    try:
        yield
    except UnreadableInputError as error:
        raise OpenSetError(f"{picture.sample.name} changed during the run: {error}") from None


def already_collated(batch: Batch) -> Batch:
    return batch


class BalancedSampler(DistributedSampler[int]):
    """Equally many rows of each class, in whole batches that the processes share out.

    The order depends on the seed and the epoch alone: not on the number of processes, nor on
    whether the run was resumed.
    """

    def __init__(self, dataset: Any, config: Config, epoch: Callable[[], int]) -> None:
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
