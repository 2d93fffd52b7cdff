"""Ridge regression for texts that lie in the pictures' own space.

All texts lie to one side of all pictures. Without that offset, a text points the way to its class's
mean, and the regression only has to correct it.
"""

import torch
from torch import Tensor

from openset.config.schema import Config
from openset.extensions.described.ridge import RidgeGenerator

# Of the embeddings' length. It stands where the real classes are few, or have names such as "A1".
_LEAST_SCALE = 0.3


class AlignedGenerator(RidgeGenerator):
    is_aligned = True
    least_real_classes = 2

    def __init__(self, config: Config, vectors: Tensor, device: torch.device) -> None:
        super().__init__(config, vectors, device)
        self._texts = vectors

    def first_guess(self, classes: Tensor, means: Tensor) -> Tensor:
        centre, texts = means.mean(0), self._texts - self._texts[classes].mean(0)
        fitted = (texts[classes] * (means - centre)).sum() / (texts[classes].square().sum() + 1e-9)
        return centre + fitted.maximum(_LEAST_SCALE * means.norm(dim=1).mean()) * texts
