"""A turned cat is a class of its own while the network trains, and has no output afterwards.

To tell it from an upright cat, the network must learn more than what parts the known classes.
One class gives no other gradient at all, so its pictures are always turned.
"""

import torch
from torch import Tensor, nn

from openset.model.classifier import OpenSetClassifier
from openset.training.auxiliary_task import AuxiliaryTask

_TURNS = 4


class Turns(AuxiliaryTask):
    is_static = True

    def __init__(self, model: OpenSetClassifier) -> None:
        super().__init__(model)
        self._n_upright = model.task.n_outputs
        self._share = model.config.augment.turns or 1 - 1 / _TURNS
        self.linear = nn.Linear(model.n_features, (_TURNS - 1) * self._n_upright)

    @staticmethod
    def is_needed(model: OpenSetClassifier) -> bool:
        return model.task.n_outputs == 1 or bool(model.config.augment.turns)

    def change_batch(self, images: Tensor, labels: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        if self.training:
            is_turned = torch.rand(len(labels), device=labels.device) < self._share
            turns = torch.randint_like(labels, 1, _TURNS) * is_turned
        else:  # validation measures the real classes, if there are several
            turns = rows % _TURNS * (self._n_upright == 1)
        turned = images
        for turn in range(1, _TURNS):
            turned = torch.where(
                turns.view(-1, 1, 1, 1) == turn, images.rot90(turn, (2, 3)), turned
            )
        return turned, labels + self._n_upright * turns

    def extend_logits(self, logits: Tensor, embeddings: Tensor) -> Tensor:
        return torch.cat([logits, self.linear(embeddings)], dim=1)
