"""The pairwise network of Shu, Xu and Liu 2018: are two embeddings of the same class?"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from openset.config.schema import Config
from openset.errors import OpenSetError
from openset.stages.stage import AuxiliaryNetwork

_HIDDEN = 100
_PAIRS_AT_ONCE = 8192


class PairNetwork(AuxiliaryNetwork):
    """Two dense layers on a concatenated pair, and the height at which merging stops."""

    height: Tensor

    def __init__(self, n_features: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(2 * n_features, _HIDDEN)
        self.output = nn.Linear(_HIDDEN, 1)
        self.declare("height")

    @staticmethod
    def is_needed(config: Config) -> bool:
        return bool(config.pcn.validation)

    def require_trained(self) -> None:
        if not self.is_fitted:
            raise OpenSetError("pcn trains with the backbone; set mode to scratch or finetune")

    def logits(self, first: Tensor, second: Tensor) -> Tensor:
        """For all pairs. The first layer is applied to each half apart, which is the same sum."""
        for_first, for_second = self.hidden.weight.chunk(2, dim=1)
        left, right = first @ for_first.T + self.hidden.bias, second @ for_second.T
        blocks = left.split(max(1, _PAIRS_AT_ONCE // len(right)))
        return torch.cat([self.output((rows[:, None] + right).relu_())[..., 0] for rows in blocks])

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        """The logit of "different", over both orders. Probabilities would saturate."""
        return -(self.logits(first, second) + self.logits(second, first).T) / 2

    def loss(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        """Over all pairs of a batch, with same and different pairs weighing half each."""
        logits = self.logits(embeddings, embeddings).float()
        different = labels[:, None] != labels
        same = ~different & ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
        losses = functional.binary_cross_entropy_with_logits(logits, same.float(), reduction="none")
        halves = [(losses * pairs).sum() / pairs.sum().clamp_min(1) for pairs in (same, different)]
        return (halves[0] + halves[1]) / 2
