"""Pools a feature map with more weight on its centre.

Photos tend to have their subject there, and the edges hold the clutter that unknown classes share
with known ones. Every position still counts: an edge of a 7 x 7 map has 0.38 of the top weight.
"""

import torch
from torch import Tensor, nn

_WIDTH = 0.75
# The global average of timm's and of torchvision's convolutional networks.
_GLOBAL_POOLS = ("global_pool.pool", "head.global_pool.pool", "avgpool")


class CentrePool(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        rows, columns = (_weights(size, features) for size in features.shape[2:])
        return (features * (rows[:, None] * columns)).sum(dim=(2, 3), keepdim=True)


def pool_towards_centre(network: nn.Module) -> None:
    """Networks that pool in another way, such as transformers, stay as they are."""
    for name, layer in list(network.named_modules()):
        is_global = isinstance(layer, nn.AdaptiveAvgPool2d) and layer.output_size in (1, (1, 1))
        if is_global and name in _GLOBAL_POOLS:
            network.set_submodule(name, CentrePool())


def _weights(size: int, like: Tensor) -> Tensor:
    position = (torch.arange(size, device=like.device) + 0.5) * 2 / size - 1
    return (-position.square() / _WIDTH).softmax(0)
