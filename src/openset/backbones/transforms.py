"""A user's training transforms, fitted in before the encoder's own normalisation."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2 import functional

from openset.config.components import Component
from openset.errors import OpenSetError

_PROBES = (900, 700), (640, 800)


class OwnTransforms:
    """From a PIL picture to 3 x size x size floats, on the scale of 0 to 1."""

    def __init__(self, components: Sequence[Component]) -> None:
        self._steps: list[Callable[[Any], Any]] = [one.build() for one in components]
        last = next(reversed([s for s in _flat(self._steps) if _is_normalising(s)]), None)
        # The mean and the standard deviation that they normalise with, if they do.
        self.normalisation = last and tuple(
            tuple(np.broadcast_to(np.asarray(values, float), 3).tolist())
            for values in (last.mean, last.std)
        )
        with torch.random.fork_rng(devices=[]):
            first, second = (self._apply(Image.new("RGB", size, "grey")).shape for size in _PROBES)
        # The side that they give every picture, if they resize or crop.
        self.size = max(first[1:]) if first == second else None

    def __call__(self, picture: Image.Image, size: int) -> Tensor:
        image = self._apply(picture)
        if self.normalisation:
            mean, std = (torch.tensor(values)[:, None, None] for values in self.normalisation)
            image = image * std + mean
        resized: Tensor = functional.resize(image, [size, size])
        return resized

    def _apply(self, picture: Any) -> Tensor:
        try:
            for step in self._steps:
                picture = step(picture)
            image = functional.to_dtype(functional.to_image(picture), torch.float32, scale=True)
            plain: Tensor = image.as_subclass(Tensor).expand(3, -1, -1)
        except (TypeError, ValueError, RuntimeError, KeyError, AttributeError) as error:
            raise OpenSetError(
                "training.transforms must take a PIL image, and give an image or a tensor; they "
                f"failed with: {error}"
            ) from error
        return plain


def _flat(steps: Any) -> Iterator[Any]:
    for step in steps:
        inner = step if isinstance(step, torch.nn.Sequential) else getattr(step, "transforms", None)
        yield from _flat(inner) if inner else [step]


def _is_normalising(step: Any) -> bool:
    return type(step).__name__ == "Normalize"
