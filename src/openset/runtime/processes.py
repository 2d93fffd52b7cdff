"""Sharing work between the processes of a DDP run. Outside one, there is just one."""

import atexit
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from typing import Any, Self, TypeVar

import torch
from torch import distributed

from openset.errors import OpenSetError

T = TypeVar("T")


@dataclass(frozen=True)
class Processes:
    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> Self:
        if distributed.is_available() and distributed.is_initialized():
            return cls(distributed.get_rank(), distributed.get_world_size())
        return cls()

    def gather(self, mine: T) -> list[T]:
        """Every process's value, in the order of rank."""
        if self.size == 1:
            return [mine]
        values: list[Any] = [None] * self.size
        distributed.all_gather_object(values, mine, _patient_group(distributed.group.WORLD))
        return values

    def share(self, items: Sequence[Any], work: Callable[[Sequence[Any]], list[T]]) -> list[T]:
        """Each process works on its part of the items, and all get a result for every one."""
        results: list[Any] = [None] * len(items)
        for rank, part in enumerate(self.gather(work(items[self.rank :: self.size]))):
            results[rank :: self.size] = part
        return results

    def run_on_first(self, work: Callable[[], T]) -> T:
        """Only the first process works; all get its result, or its refusal."""
        if self.size == 1:
            return work()
        group = _patient_group(distributed.group.WORLD)  # making it needs every process
        outcome: list[Any] = [None]
        if self.rank == 0:
            try:
                outcome[0] = work()
            except OpenSetError as error:
                outcome[0] = error
        distributed.broadcast_object_list(outcome, group=group)
        if isinstance(outcome[0], OpenSetError):
            raise outcome[0]
        result: T = outcome[0]
        return result


@lru_cache(maxsize=1)
def _patient_group(world: Any) -> Any:
    """DDP's own group gives up after 30 minutes, which a fit on the first process may exceed."""
    atexit.register(_close_groups)
    return distributed.new_group(backend="gloo", timeout=timedelta(days=7))


def _close_groups() -> None:
    """A gloo thread that frees a tensor while Python shuts down aborts the finished process."""
    _patient_group.cache_clear()
    if distributed.is_initialized():
        distributed.destroy_process_group()


def join_launched() -> Processes:
    """Joins the processes that `torchrun` started, each on a GPU of its own where there are any."""
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    distributed.init_process_group("gloo")
    return Processes.current()


def launched_layout() -> tuple[int, int] | None:
    """Processes per machine and machines, where `torchrun` started this process."""
    if "LOCAL_WORLD_SIZE" not in os.environ:
        return None
    per_machine = int(os.environ["LOCAL_WORLD_SIZE"])
    return per_machine, int(os.environ["WORLD_SIZE"]) // per_machine


ALONE = Processes()
