"""A user's file of weights: read without running anything, and matched to a network."""

import pickle
import re
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path, PosixPath
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from openset.errors import OpenSetError
from openset.runtime.messages import listing

State = dict[str, Tensor]
_COUNTER = "num_batches_tracked"
# What a training loop keeps beside its network, and takes no part in an answer.
_BESIDE = re.compile(
    r"(^|[._])(loss|criterion|aux\d?|auxlogits|ema|teacher)([._]|$)", re.IGNORECASE
)


class Layer(NamedTuple):
    """A classifier's last one, from embeddings to logits."""

    weight: Tensor
    bias: Tensor

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor | None) -> "Layer":
        """Also from a 1 x 1 convolution."""
        bias = torch.zeros(len(weight)) if bias is None else bias
        return cls(*(part.detach().cpu().float() for part in (weight.flatten(1), bias)))

    def __call__(self, embeddings: Tensor) -> Tensor:
        return nn.functional.linear(embeddings, self.weight, self.bias)


def read_weights(path: Path) -> tuple[State, dict[str, Any]]:
    """The network's tensors, and all that the file holds."""
    if not path.is_file():
        raise OpenSetError(f"there is no weights file {path}")
    try:
        with torch.serialization.safe_globals([Namespace, PosixPath]):  # in hyperparameters
            is_safetensors = path.suffix == ".safetensors"
            content = (
                load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
            )
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            raise OpenSetError(
                f"{path} holds pickled objects, which could run code, so it was not opened. "
                "Save the weights alone, with torch.save(model.state_dict(), FILE)"
            ) from None
        raise OpenSetError(f"{path} is not a safetensors file or a plain state dict") from error
    if isinstance(content, dict) and "openset" in content:
        raise OpenSetError(f"{path} is an openset model; pass it to `train` with --from")
    places = (
        [content.get("state_dict"), content, *content.values()] if isinstance(content, dict) else []
    )
    states = [_tensors_in(place) for place in places if isinstance(place, dict)]
    if not any(states):
        raise OpenSetError(f"{path} holds no state dict")
    return max(states, key=len), content


def _tensors_in(values: Mapping[Any, Any]) -> State:
    return {str(name): one for name, one in values.items() if isinstance(one, Tensor)}


def shapes_of(state: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in state.items() if _COUNTER not in name}


def renamed_for(network: nn.Module, state: State) -> tuple[State, State]:
    """The network's tensors under its own names, and the file's other tensors.

    A training loop holds the network under a prefix such as `model.`, or as a sequence of its
    layers, which leaves only their order.
    """
    needed, held = shapes_of(network.state_dict()), shapes_of(state)
    first = next(iter(needed), "")
    for prefix in (name.removesuffix(first) for name in held if name.endswith(first)):
        if all(prefix + name in held for name in needed):
            return _taken({name: prefix + name for name in needed}, state)
    kinds, wanted = (
        [(n.rpartition(".")[2], shapes[n]) for n in shapes] for shapes in (held, needed)
    )
    for start in range(len(kinds) - len(wanted) + 1):
        run = list(held)[start : start + len(wanted)]
        if kinds[start : start + len(wanted)] == wanted and re.search(r"(^|\.)0\.", run[0]):
            return _taken(dict(zip(needed, run, strict=True)), state)
    return state, {}


def _taken(names: Mapping[str, str], state: State) -> tuple[State, State]:
    others = shapes_of(state).keys() - names.values()
    return {ours: state[theirs] for ours, theirs in names.items()}, {
        n: state[n] for n in sorted(others)
    }


def fill(network: nn.Module, state: State, origin: object) -> None:
    """Every weight of the network must be there."""
    needed, held = shapes_of(network.state_dict()), shapes_of(state)
    if unmatched := [name for name in needed if held.get(name) != needed[name]]:
        raise OpenSetError(f"{origin} is for another backbone: it lacks {listing(unmatched, 3)}")
    network.load_state_dict(state, strict=False)


def layers_among(others: State) -> list[str]:
    """The names of the layers with weights, among the tensors that are not the backbone's."""
    names = (name.removesuffix(".weight") for name in others if name.endswith(".weight"))
    return [name for name in names if not _BESIDE.search(name)]


def last_layer_among(others: State, n_features: int) -> Layer | None:
    """None unless exactly one linear layer follows the backbone."""
    if len(names := layers_among(others)) != 1:
        return None
    weight = others[f"{names[0]}.weight"]
    fits = weight.ndim > 1 and weight[0].numel() == n_features
    return Layer.of(weight, others.get(f"{names[0]}.bias")) if fits else None
