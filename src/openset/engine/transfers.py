"""Moves batches to a GPU and results back, without making the process wait for either."""

from collections.abc import Callable, Mapping
from functools import cache

import torch
from torch import Tensor

from openset.data.sample import Array


def pinned_batch(count: int, like: Array) -> Array:
    """torch reuses pinned blocks, so only the first few batches pay for the pinning."""
    dtype = torch.from_numpy(like[:0].copy()).dtype
    return torch.empty(count, *like.shape, dtype=dtype, pin_memory=True).numpy()


def upload(values: Tensor, device: torch.device) -> Tensor:
    """On CUDA, the copy runs beside the kernels of the batch before. Keep `values` until then."""
    if device.type != "cuda":
        return values.to(device)
    computing, copying = torch.cuda.current_stream(device), _copy_stream(device)
    with torch.cuda.stream(copying):
        batch = values.to(device, non_blocking=True)
    computing.wait_stream(copying)
    batch.record_stream(computing)  # or its memory could be handed out again while it is read
    return batch


def download(tensors: Mapping[str, Tensor], device: torch.device) -> Callable[[], dict[str, Array]]:
    """Returns a function that waits for these tensors, and not for any later batch."""
    is_cuda = device.type == "cuda"
    copies = {name: tensor.to("cpu", non_blocking=is_cuda) for name, tensor in tensors.items()}
    # A blocking event lets the process sleep, which leaves its core to the workers.
    done = torch.cuda.Event(blocking=True) if is_cuda else None
    if done is not None:
        done.record(torch.cuda.current_stream(device))

    def finish() -> dict[str, Array]:
        if done is not None:
            done.synchronize()
        return {name: copy.numpy().copy() for name, copy in copies.items()}  # out of pinned memory

    return finish


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
