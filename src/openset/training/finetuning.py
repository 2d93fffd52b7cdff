"""What fine-tuning changes about the network while it trains."""

from itertools import accumulate

import torch
from torch import Tensor, nn

from openset.vectors.geometry import class_means, unit

_SCALE = 16
_DROPPED_PATHS = 0.1  # the share of the images that skip the last block


class CosineLayer(nn.Module):
    """Logits are scaled cosines between the centred embedding and a vector for each class.

    The loss can then fall only as the classes draw together in angle, which is what the heads
    measure. The vectors start at the class means, since a random layer would first bend good
    features to suit itself (Kumar et al. 2022).
    """

    centre: Tensor

    def __init__(self, embeddings: Tensor, labels: Tensor, n_outputs: int) -> None:
        super().__init__()
        means = class_means(embeddings, labels, n_outputs)
        self.register_buffer("centre", means.mean(0))
        self.directions = nn.Parameter(unit(means - self.centre))

    def forward(self, embeddings: Tensor) -> Tensor:
        with torch.autocast(embeddings.device.type, enabled=False):
            return _SCALE * unit(embeddings.float() - self.centre) @ unit(self.directions).T


def depths_of(backbone: nn.Module) -> dict[nn.Parameter, float]:
    """From near 0 for the first layer to 1 for the last. A bias goes with the weights before it."""
    parameters = list(backbone.parameters())
    counts = list(accumulate(int(parameter.ndim > 1) for parameter in parameters))
    return {p: count / max(1, counts[-1]) for p, count in zip(parameters, counts, strict=True)}


def fixed_in_finetuning(backbone: nn.Module, share: float) -> list[nn.Parameter]:
    """The first `share` of the layers, which find edges, and every depthwise convolution.

    Those have about 1% of ConvNeXt's weights, and their gradients took a third of a CPU's time.
    """
    if not share:
        return []
    convolutions = (layer for layer in backbone.modules() if isinstance(layer, nn.Conv2d))
    depthwise = {p for c in convolutions if c.groups == c.in_channels > 1 for p in c.parameters()}
    depths = depths_of(backbone)
    return [p for p in depths if p.requires_grad and (depths[p] <= share or p in depthwise)]


def use_stochastic_depth(backbone: nn.Module) -> None:
    """Lets images skip blocks at random (Huang et al. 2016), where timm has left a place for it."""
    places = [
        name
        for name, layer in backbone.named_modules()
        if name.rpartition(".")[2].startswith("drop_path") and isinstance(layer, nn.Identity)
    ]
    for depth, name in enumerate(places, start=1):
        from timm.layers.drop import DropPath

        backbone.set_submodule(name, DropPath(_DROPPED_PATHS * depth / len(places)))
