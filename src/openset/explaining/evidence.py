"""Where in a picture the evidence lies: activation times gradient, on a feature map.

That is HiResCAM (Draelos and Carin 2020). Under a global pooling it is each position's own part of
the measure, as in a class activation map.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from openset.backbones.encoders import ImageEncoder, as_images
from openset.data.sample import Array

_COARSE = 8  # positions along a side
_MAX_EXTRA_TOKENS = 8  # such as a transformer's class token, which has no place in the picture


@torch.inference_mode(False)
@torch.enable_grad()
def evidence_map(
    encoder: ImageEncoder, pixels: Array, measure: Callable[[Tensor], Tensor]
) -> Array | None:
    """What each pixel's surroundings add to `measure` of the embedding, from -1 to 1.

    None where the network has no feature map.
    """
    image = as_images(torch.tensor(pixels[None], device=encoder.device)).requires_grad_()
    with _outputs_of(getattr(encoder.backbone, "branches", [encoder.backbone])) as branches:
        target = measure(encoder.eval().features(image).float().cpu())
    maps = [found for outputs in branches if (found := _map_of(target, outputs)) is not None]
    if not maps:
        return None
    total = torch.stack(
        [
            functional.interpolate(one[None, None] * one.numel(), len(pixels), mode="bicubic")[0, 0]
            for one in maps
        ]
    ).sum(0)
    return (total / total.abs().max()).numpy()


@dataclass
class _Outputs:
    """The outputs of a network's layers that could be feature maps, in order."""

    every: list[Tensor] = field(default_factory=list)
    of_blocks: list[Tensor] = field(default_factory=list)  # of a transformer

    def record(self, is_block: bool, layer: nn.Module, inputs: Any, output: Any) -> None:
        output = output[0] if isinstance(output, tuple) else output
        is_map = isinstance(output, Tensor) and output.requires_grad and output.ndim in (3, 4)
        if is_map and _by_position(output.detach()) is not None:
            self.every.append(output)
            self.of_blocks += [output] * (is_block and output.ndim == 3)


@contextmanager
def _outputs_of(networks: Any) -> Iterator[list[_Outputs]]:
    outputs = [_Outputs() for _ in networks]
    with ExitStack() as hooks:
        for network, kept in zip(networks, outputs, strict=True):
            stacks = (m for m in network.modules() if isinstance(m, nn.Sequential | nn.ModuleList))
            blocks = {block for stack in stacks for block in stack}
            for layer in network.modules():
                hooks.enter_context(
                    layer.register_forward_hook(partial(kept.record, layer in blocks))
                )
        yield outputs


def _map_of(target: Tensor, outputs: _Outputs) -> Tensor | None:
    """Uses a transformer's middle blocks, or else the last feature map that affects `target`.

    A transformer's last blocks move their information into patches of empty background.
    """
    count = len(outputs.of_blocks)
    middle = outputs.of_blocks[count // 4 : 3 * count // 4]
    for some in [middle] * bool(middle) + [[one] for one in reversed(outputs.every)]:
        gradients = torch.autograd.grad(target, some, retain_graph=True, materialize_grads=True)
        pairs = (g * o.detach() for g, o in zip(gradients, some, strict=True))
        maps = [part.float().cpu() for part in map(_by_position, pairs) if part is not None]
        total = torch.stack([part for part in maps if part.shape == maps[-1].shape]).sum(0)
        if total.any():  # single patches are noisy, so a fine map is smoothed
            return functional.avg_pool2d(total[None], 3, 1, 1)[0] if len(total) > _COARSE else total
    return None


def _by_position(features: Tensor) -> Tensor | None:
    """Sums over the channels, in any layout. The result is square, as the picture is."""
    _, *shape = features.shape
    if len(shape) == 2:
        side = math.isqrt(shape[0])
        fits = side > 1 and shape[0] - side**2 <= _MAX_EXTRA_TOKENS
        return features[0, -(side**2) :].sum(1).view(side, side) if fits else None
    if shape[1] == shape[2]:
        return features[0].sum(0) if shape[1] > 1 else None
    return features[0].sum(2) if shape[0] == shape[1] > 1 else None
