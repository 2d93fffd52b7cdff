"""Faster forms of an encoder: with its weights in bfloat16, and compiled."""

import time
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from openset.backbones.encoders import Encoder
from openset.runtime.devices import is_out_of_memory
from openset.runtime.messages import log, silenced

Network = Callable[[Tensor], Tensor]


def state_of(encoder: Encoder) -> object:
    """It changes whenever a weight is moved or written, or the preprocessing is replaced."""
    weights = [(w.data_ptr(), w.is_inference() or w._version) for w in encoder.parameters()]
    return weights, encoder.modality.stored()


def with_bfloat16_weights(encoder: Any) -> Encoder | None:
    """A copy that needs no autocast, or None for a network that mixes in float32 of its own.

    Autocast rounds the weights anew for each batch, and normalises in float32 between the layers.
    The pixels' normalisation and the batch normalisations' statistics stay in float32 here too.
    """
    shared: dict[int, Any] = {id(encoder.modality): encoder.modality}
    for layer in encoder.backbone.modules():
        for tensor in (*layer.parameters(recurse=False), *layer.buffers(recurse=False)):
            value = tensor.detach()
            if value.is_floating_point() and not isinstance(layer, nn.modules.batchnorm._BatchNorm):
                value = value.bfloat16()
            is_weight = isinstance(tensor, nn.Parameter)
            shared[id(tensor)] = nn.Parameter(value, requires_grad=False) if is_weight else value
    copy: Encoder = deepcopy(encoder, shared).eval()
    copy.get_submodule("backbone").register_forward_pre_hook(_to_bfloat16)
    try:
        copy.embed_values(encoder.made_up_values(1).to(encoder.device))
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        return None
    return copy


def _to_bfloat16(network: nn.Module, inputs: tuple[Tensor]) -> Tensor:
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
