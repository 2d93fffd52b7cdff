"""Where in a picture the evidence lies: activation times gradient, on the last feature map.

That is HiResCAM (Draelos and Carin 2020). Under a global pooling it is each position's own part of
the measure, as in a class activation map.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from openset.backbones.encoders import ImageEncoder, as_images
from openset.data.sample import Array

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
    maps = [found for outputs in branches if (found := _last_map(target, outputs)) is not None]
    if not maps:
        return None
    total = torch.stack(
        [
            functional.interpolate(one[None, None] * one.numel(), len(pixels), mode="bicubic")[0, 0]
            for one in maps
        ]
    ).sum(0)
    return (total / total.abs().max()).numpy()


@contextmanager
def _outputs_of(networks: Any) -> Iterator[list[list[Tensor]]]:
    """For each network, what its layers give that could be a feature map, in order."""
    outputs: list[list[Tensor]] = [[] for _ in networks]

    def recorder(kept: list[Tensor]) -> Callable[[nn.Module, Any, Any], None]:
        def record(layer: nn.Module, inputs: Any, output: Any) -> None:
            if isinstance(output, Tensor) and output.requires_grad and output.ndim in (3, 4):
                kept.append(output)

        return record

    hooks = [
        layer.register_forward_hook(recorder(kept))
        for network, kept in zip(networks, outputs, strict=True)
        for layer in network.modules()
    ]
    try:
        yield outputs
    finally:
        for hook in hooks:
            hook.remove()


def _last_map(target: Tensor, outputs: list[Tensor]) -> Tensor | None:
    """Where only a class token is read, the last layers' patches have no say, and are passed by."""
    for output in reversed(outputs):
        if _by_position(output) is None:
            continue
        (gradient,) = torch.autograd.grad(target, output, retain_graph=True, allow_unused=True)
        parts = None if gradient is None else _by_position((gradient * output).detach())
        if parts is not None and parts.any():
            return parts.float().cpu()
    return None


def _by_position(features: Tensor) -> Tensor | None:
    """Summed over the channels, wherever those lie. The picture, and so the map, is square."""
    _, *shape = features.shape
    if len(shape) == 2:
        side = math.isqrt(shape[0])
        fits = side > 1 and shape[0] - side**2 <= _MAX_EXTRA_TOKENS
        return features[0, -(side**2) :].sum(1).view(side, side) if fits else None
    if shape[1] == shape[2]:
        return features[0].sum(0) if shape[1] > 1 else None
    return features[0].sum(2) if shape[0] == shape[1] > 1 else None
