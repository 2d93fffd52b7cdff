"""Which device runs the network, in which precision, and what happens when it is out of memory."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from threading import Lock
from typing import Any

import torch
from torch import Tensor

from openset.errors import OpenSetError
from openset.runtime.cores import usable_cores
from openset.runtime.messages import log, silenced

# In the order in which `auto` tries them.
ACCELERATORS: dict[str, Callable[[], bool]] = {
    "cuda": torch.cuda.is_available,
    "mps": torch.backends.mps.is_available,
}


def choose_device(name: str) -> torch.device:
    keep_to_quota()
    present = [kind for kind, is_there in ACCELERATORS.items() if is_there()]
    if name not in ("auto", "cpu", *present):
        raise OpenSetError(
            f"there is no {name} device; this machine has {', '.join([*present, 'cpu'])}"
        )
    for kind in present if name == "auto" else {name} - {"cpu"}:
        if not (fault := _fault_of(kind)):
            return torch.device(kind)
        message = f"torch {torch.__version__} cannot run on the {kind} device ({fault})"
        if name != "auto":
            raise OpenSetError(f"{message}; install a build for it, or pass --device cpu")
        log.warning("Passing a GPU by: %s.", message)
    return torch.device("cpu")


@cache
def _fault_of(kind: str) -> str:
    """A card counts as available even if the installed torch has no kernels for it."""
    try:
        with silenced("torch"):
            torch.ones(2, device=kind).sum().item()
    except RuntimeError as error:
        return str(error).strip().partition("\n")[0]
    return ""


@cache
def survive_forks() -> None:
    """OpenMP's threads are not in a forked child, which would wait for them for ever.

    So the child computes on one thread, as a worker of torch's DataLoader does.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


@cache
def keep_to_quota() -> None:
    """torch starts a thread for each of the machine's cores, even in a container that has two."""
    if torch.get_num_threads() > (cores := usable_cores()) and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(cores)


def name_of(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()


def has_fast_bfloat16(device: torch.device) -> bool:
    """Without instructions for it, bfloat16 is several times slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def memory_format_for(device: torch.device) -> torch.memory_format:
    """Channels-last is faster, but MPS computes some layers wrongly in it."""
    return torch.channels_last if device.type in ("cpu", "cuda") else torch.contiguous_format


class _WithoutTf32:
    """The switches are the whole process's, so the last thread to leave puts them back."""

    def __init__(self) -> None:
        backends: Any = torch.backends
        self._switches, self._lock = [backends.cudnn.conv, backends.cuda.matmul], Lock()
        self._users, self._earlier = 0, ["none", "none"]

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._earlier = [switch.fp32_precision for switch in self._switches]
                self._set(["ieee", "ieee"])
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._set(self._earlier)

    def _set(self, precisions: list[str]) -> None:
        for switch, precision in zip(self._switches, precisions, strict=True):
            switch.fp32_precision = precision


_without_tf32 = _WithoutTf32()


@contextmanager
def true_float32(device: torch.device) -> Iterator[None]:
    """Without the caller's autocast, and without the TF32 that CUDA's convolutions default to."""
    exact = _without_tf32 if device.type == "cuda" else nullcontext()
    with exact, torch.autocast(device.type, enabled=False):
        yield


# Only CUDA has an error class for it. MPS and the CPU raise a plain one.
_WORDINGS = ("out of memory", "can't allocate memory", "not enough memory")
_FOR_ONE_INPUT = "lower --image-size, take a smaller backbone, or pass --device cpu"


def is_out_of_memory(error: BaseException) -> bool:
    is_worded = any(words in str(error) for words in _WORDINGS)
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or is_worded


@contextmanager
def memory_advice(advice: str = _FOR_ONE_INPUT) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise OpenSetError(f"the device ran out of memory; {advice}") from error


class Halving:
    """Runs a row-wise function on a batch, in parts that shrink until they fit."""

    def __init__(self) -> None:
        self._most: int | None = None

    @property
    def has_halved(self) -> bool:
        return self._most is not None

    def __call__(self, function: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
        while True:
            size = min(len(batch), self._most or len(batch))
            with memory_advice():
                try:
                    parts = [function(part) for part in batch.split(size)]
                    return torch.cat(parts) if parts[1:] else parts[0]
                except (RuntimeError, MemoryError) as error:
                    if size == 1 or not is_out_of_memory(error):
                        raise
            # Outside the handler, whose traceback holds the memory.
            self._most = size // 2
            log.info("The device ran out of memory, so batches now hold %d.", self._most)
