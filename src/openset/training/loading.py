"""Batches for gradient training. Everything here pickles, as the `spawn` start method needs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, DistributedSampler

from openset.data.images import read_pixels
from openset.data.preprocessing import Preprocessing
from openset.data.sample import Array
from openset.data.splits import members_of
from openset.data.survey import Picture
from openset.distributed import Team
from openset.errors import OpenSetError, UnreadableInputError

_MIN_STEPS_PER_EPOCH = 8


class Batch(NamedTuple):
    pixels: Tensor  # batch x size x size x 3 bytes
    labels: Tensor
    rows: Tensor


class Pictures(Dataset[Batch]):
    """Serves pixels from memory where the survey kept them, and otherwise from the files."""

    def __init__(
        self, pictures: Sequence[Picture], labels: Array, preprocessing: Preprocessing
    ) -> None:
        self._pictures = pictures
        self._preprocessing = preprocessing
        self._resident: Tensor | None = None
        self.labels = labels

    def keep_on(self, device: torch.device) -> None:
        """Hold all pixels as one tensor there, so that a batch is a single indexing."""
        self._resident = self._stack(range(len(self))).to(device)

    def __len__(self) -> int:
        return len(self._pictures)

    def __getitems__(self, rows: list[int]) -> Batch:
        indices = torch.tensor(rows)
        pixels = self._stack(rows) if self._resident is None else self._resident[indices]
        return Batch(pixels, torch.from_numpy(self.labels[rows]), indices)

    def _stack(self, rows: Iterable[int]) -> Tensor:
        return torch.from_numpy(np.stack([self._pixels(self._pictures[row]) for row in rows]))

    def _pixels(self, picture: Picture) -> Array:
        if picture.pixels is not None:
            return picture.pixels
        try:
            return read_pixels(picture.sample.source, self._preprocessing)
        except UnreadableInputError as error:
            raise OpenSetError(f"{picture.sample.name} changed during the run: {error}") from None


def already_collated(batch: Batch) -> Batch:
    return batch


class BalancedSampler(DistributedSampler[int]):
    """Equally many rows of each class, in whole batches that the processes share out.

    The order depends on the seed and the epoch alone: not on the number of processes, nor on
    whether the run was resumed.
    """

    def __init__(
        self, dataset: Pictures, batch_size: int, seed: int, team: Team, epoch: Callable[[], int]
    ) -> None:
        super().__init__(dataset, team.size, team.rank, seed=seed)
        self._classes = members_of(dataset.labels)
        self._current_epoch = epoch
        whole_batch = min(batch_size, len(dataset) // _MIN_STEPS_PER_EPOCH)
        self.batch_size = max(2, whole_batch // team.size)
        self._steps = -(-len(dataset) // (self.batch_size * team.size))

    def __len__(self) -> int:
        return self._steps * self.batch_size

    def __iter__(self) -> Iterator[int]:
        rng = np.random.default_rng([self.seed, self._current_epoch()])
        total = len(self) * self.num_replicas
        per_class = -(-total // len(self._classes))
        rows = np.concatenate(
            [np.resize(rng.permutation(rows), per_class) for rows in self._classes]
        )
        yield from rng.permutation(rows)[self.rank : total : self.num_replicas].tolist()
