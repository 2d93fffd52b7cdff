"""Loads `--weights FILE` into a backbone."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn

from openset.backbones.base import Architecture
from openset.errors import OpenSetError
from openset.runtime.messages import listing


def load_weights(network: nn.Module, path: Path, architecture: Architecture) -> None:
    """Every weight of the network must be in the file. Others, such as a classifier's, may be."""
    if not path.is_file():
        raise OpenSetError(f"there is no weights file {path}")
    state: Any
    try:
        if path.suffix == ".safetensors":
            state = load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise OpenSetError(f"{path} is not a safetensors file or a plain state dict") from error
    if not isinstance(state, dict):
        raise OpenSetError(f"{path} holds no state dict")
    if "openset" in state:
        raise OpenSetError(f"{path} is an openset model; pass it with --from")

    state = state.get("state_dict", state)
    network = network.get_submodule(architecture.weights_holder)
    needed = {n: t.shape for n, t in network.state_dict().items() if "num_batches_tracked" not in n}
    differs = any(
        getattr(state.get(name), "shape", shape) != shape for name, shape in needed.items()
    )
    if differs and architecture.has_fixed_size:
        with suppress(KeyError, ValueError, RuntimeError, AssertionError):  # it is then named below
            state = architecture.resized(dict(state), network)
    unmatched = [name for name in needed if getattr(state.get(name), "shape", None) != needed[name]]
    if unmatched:
        raise OpenSetError(f"{path} is for another backbone: it lacks {listing(unmatched, 3)}")
    network.load_state_dict(state, strict=False)
