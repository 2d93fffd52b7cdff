"""Faster forms of an encoder: with its weights in bfloat16, and compiled."""

import time
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from openset.backbones.encoders import Encoder
from openset.runtime.devices import is_out_of_memory
from openset.runtime.messages import log, silenced

Network = Callable[[Tensor], Tensor]


def state_of(encoder: Encoder) -> object:
    """It changes whenever a weight is moved or written, or the preprocessing is replaced."""
    weights = [(w.data_ptr(), w.is_inference() or w._version) for w in encoder.parameters()]
    # A fused optimiser writes weights without counting their versions.
    return weights, encoder.passes_with_gradients, encoder.modality.stored()


def with_bfloat16_weights(encoder: Any) -> Encoder | None:
    """A copy that needs no autocast, or None for a network that mixes in float32 of its own.

    Autocast rounds the weights anew for each batch, and normalises in float32 between the layers.
    The pixels' normalisation, batch normalisations and buffers stay in float32 here too.
    """
    shared: dict[int, Any] = {id(encoder.modality): encoder.modality}
    for layer in encoder.backbone.modules():
        dtype = torch.float32 if isinstance(layer, _BatchNorm) else torch.bfloat16
        for weights in layer.parameters(recurse=False):
            shared[id(weights)] = nn.Parameter(weights.detach().to(dtype), requires_grad=False)
        shared |= {id(buffer): buffer for buffer in layer.buffers(recurse=False)}
    copy: Encoder = deepcopy(encoder, shared).eval()
    for layer in copy.modules():
        if isinstance(layer, nn.Conv2d) and layer.in_channels == 3:  # it takes the picture
            layer.register_forward_pre_hook(_to_bfloat16)
    try:
        copy.embed_values(encoder.made_up_values(1).to(encoder.device))
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        return None
    return copy


def _to_bfloat16(layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0].bfloat16()


def compiled(network: Network, batch: Tensor) -> Network | None:
    """For batches of this one's shape. None where that fails, as it does without a C compiler."""
    log.info("This job is long, so the network is being compiled.")
    start = time.monotonic()
    try:
        with silenced("torch", all_warnings=True):
            (fast := torch.compile(network, dynamic=False))(batch)
    except Exception as error:  # each of the compiler's parts has its own errors
        log.info("Going on without compiling: %s", str(error).strip().partition("\n")[0])
        return None
    log.info("Compiling took %.0f seconds.", time.monotonic() - start)
    return fast
