"""One class gives no gradient, so the network learns which way up its pictures are."""

import torch
from torch import Tensor

from openset.model.classifier import OpenSetClassifier
from openset.training.auxiliary_task import AuxiliaryTask

_TURNS = 4


class Turns(AuxiliaryTask):
    n_classes = _TURNS

    @staticmethod
    def is_needed(model: OpenSetClassifier) -> bool:
        return model.pipeline.task.n_outputs == 1

    def change_batch(self, images: Tensor, labels: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        turns = torch.randint_like(labels, _TURNS) if self.training else rows % _TURNS
        turned = torch.stack([images.rot90(turn, (2, 3)) for turn in range(_TURNS)], dim=1)
        return turned[torch.arange(len(turns)), turns], turns
