"""Training batches through the user's own transforms, or the user's own loader."""

import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset

from openset.backbones.encoders import as_images
from openset.backbones.transforms import OwnTransforms
from openset.data.splits import Role
from openset.planning.preparing import Run
from openset.training.batches import BalancedSampler, Batch, Pictures


class TransformedPictures(Dataset[Any]):
    """An item is a training image from 0 to 1, transformed anew at each reading, and its label."""

    def __init__(self, run: Run) -> None:
        self._pictures, self._size = Pictures(run, Role.FIT), run.model.modality.shape[0]
        own = run.model.config.training.transforms
        self._transforms = OwnTransforms(own) if own else None
        self.labels = self.targets = self._pictures.labels  # the second is torchvision's name

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        pictures, transforms = self._pictures, self._transforms
        if transforms is None:
            image = as_images(torch.tensor(pictures.pixels(row))[None])[0]
        elif transforms.size:  # they crop or resize, and so need all that the file has
            image = transforms(pictures.upright(row), self._size)
        else:
            image = transforms(Image.fromarray(pictures.pixels(row)), self._size)
        return image, int(self.labels[row])


class SeededBatches(TransformedPictures):
    """Draws the same changes in any process, so that a resumed run equals an unbroken one."""

    def __getitems__(self, draws: list[tuple[int, int]]) -> Batch:
        rows, seed = [row for row, _ in draws], draws[0][1]
        states = random.getstate(), np.random.get_state()  # noqa: NPY002
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed)  # noqa: NPY002
            images = torch.stack([self[row][0] for row in rows])
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002
        return Batch(images, torch.from_numpy(self.labels[rows]), torch.tensor(rows))


class SeedingSampler(BalancedSampler):
    """Gives each row with a seed for its transforms."""

    def __iter__(self) -> Iterator[Any]:
        rng = np.random.default_rng([self.seed, self._current_epoch(), self.rank + 1])
        yield from zip(
            super().__iter__(), rng.integers(2**32, size=len(self)).tolist(), strict=True
        )
