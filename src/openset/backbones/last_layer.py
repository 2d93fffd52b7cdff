"""Divides a whole classifier into a backbone and its last layer, whatever its `forward` does."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from openset.backbones.weights import Layer
from openset.errors import OpenSetError

LAST_LAYER = "last_layer"  # its name, in the config's `backbone_args`


class _Reached(Exception):
    """Carries the last layer's input out of the network."""


class _Exit(nn.Module):
    def forward(self, embeddings: Tensor) -> NoReturn:
        raise _Reached(embeddings)


class UpToLayer(nn.Module):
    """Gives what that layer would get, and takes the layer out of the network.

    An identity in its place would still pass through a final softmax, and a hook could not tell
    one thread's batch from another's.
    """

    def __init__(self, network: nn.Module, layer: str) -> None:
        super().__init__()
        network.set_submodule(layer, _Exit())
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        try:
            self.network(images)
        except _Reached as reached:
            embeddings: Tensor = reached.args[0]
            return embeddings
        raise OpenSetError("the network did not reach its last layer")


@torch.no_grad()
def find_last_layer(classifier: nn.Module, images: Tensor) -> tuple[str, Layer]:
    """The linear layer whose outputs decide the classifier's, and its name."""
    inputs: dict[nn.Module, Tensor] = {}
    with ExitStack() as hooks:
        for layer in classifier.modules():
            if isinstance(layer, nn.Linear) or getattr(layer, "kernel_size", 0) == (1, 1):
                keep = layer.register_forward_pre_hook(lambda one, x: inputs.update({one: x[0]}))
                hooks.enter_context(keep)
        outputs = outputs_of(classifier, images)
    names = {layer: name for name, layer in classifier.named_modules()}
    for layer, features in reversed(inputs.items()):
        if isinstance(layer, nn.Linear | nn.Conv2d) and names[layer]:
            last = Layer.of(layer.weight, layer.bias)
            is_map = isinstance(layer, nn.Conv2d)
            if gives(last(features.mean((2, 3)) if is_map else features), outputs):
                return names[layer], last
    raise OpenSetError(
        "the classifier's answers do not come from one linear layer at its end, so they could not "
        "be kept. `openset train` can use the network as a backbone instead"
    )


def outputs_of(classifier: nn.Module, images: Tensor) -> Tensor:
    outputs: Any = classifier(images)
    outputs = outputs.get("logits") if isinstance(outputs, Mapping) else outputs
    parts = outputs if isinstance(outputs, tuple | list) else [outputs]
    if not all(isinstance(part, Tensor) for part in parts):
        raise OpenSetError("the classifier must return a tensor of logits or probabilities")
    # Beside its logits a network may return its features, which are wider.
    narrowest: Tensor = min(parts, key=lambda part: part[0].numel())
    return narrowest.reshape(len(images), -1).float()


def gives(logits: Tensor, outputs: Tensor) -> bool:
    """Whether the outputs are these logits, shifted or scaled, or their probabilities."""
    if logits.shape != outputs.shape:
        return False
    if any(torch.allclose(p, outputs, atol=1e-4) for p in (logits.softmax(1), logits.sigmoid())):
        return True
    if logits.shape[1] > 1:
        logits, outputs = (values - values.mean(1, keepdim=True) for values in (logits, outputs))
    return bool(torch.cosine_similarity(logits.flatten(), outputs.flatten(), dim=0) > 1 - 1e-5)
