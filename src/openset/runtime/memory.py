"""When a device runs out of memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from openset.errors import OpenSetError
from openset.runtime.messages import log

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

    def __call__(self, function: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
        while True:
            size = min(len(batch), self._most or len(batch))
            with memory_advice():
                try:
                    return torch.cat([function(part) for part in batch.split(size)])
                except (RuntimeError, MemoryError) as error:
                    if size == 1 or not is_out_of_memory(error):
                        raise
            # Outside the handler, whose traceback holds the memory.
            self._most = size // 2
            log.info("The device ran out of memory, so batches now hold %d.", self._most)
