"""Algebra on one thread a task, and tasks side by side.

The threads of one operation wait for each other at its end. A fit has thousands of small
operations, so one thread that must share its core makes it a hundred times slower. Whole tasks do
not wait for each other, and their rounding does not depend on the number of cores.
"""

import ctypes
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any, TypeVar

import torch
from threadpoolctl import ThreadpoolController

from openset.runtime.cores import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

# A smaller task spends its time in Python, where threads only take turns, and so gets fewer.
_VALUES_PER_THREAD = 2**15
_MAX_VALUES = 2**27  # of all the tasks that run at once
_MAX_THREADS = 32


class _Share(threading.local):
    cores = 0  # that this thread's tasks may use; 0 outside `one_thread`
    modules = 0  # how many were loaded when its limits were set
    stops: tuple[threading.Event, ...] = ()  # of the jobs that it works for


_share = _Share()
_blas = threading.Lock()
# torch links MKL into its own library, where threadpoolctl does not find it.
_limit_mkl = getattr(ctypes.CDLL(torch._C.__file__), "MKL_Set_Num_Threads_Local", None)


@contextmanager
def one_thread() -> Iterator[None]:
    """This thread computes alone and without autocast. `side_by_side` still has all its cores.

    `torch.set_num_threads` would also change every thread that starts later. The limits of OpenMP
    and MKL are this thread's own. That of NumPy's BLAS is the process's, and no network uses it.
    Enter again after importing a library that brings its own OpenMP, as scikit-learn does.
    """
    with ExitStack() as stack:
        if _share.modules != (modules := len(sys.modules)):
            # Asking comes first, since torch sets a thread's limits when that thread first uses it.
            allowed, pools = torch.get_num_threads(), _thread_pools(modules)
            stack.enter_context(pools.select(user_api="openmp").limit(limits=1))
            if _limit_mkl:
                stack.callback(_limit_mkl, _limit_mkl(1))
            if _blas.acquire(blocking=False):  # a second thread would restore the first one's limit
                stack.callback(_blas.release)
                stack.enter_context(pools.select(user_api="blas").limit(limits=1))
            stack.callback(vars(_share).update, cores=_share.cores, modules=_share.modules)
            _share.cores, _share.modules = _share.cores or min(allowed, usable_cores()), modules
        stack.enter_context(torch.autocast("cpu", enabled=False))
        yield


@lru_cache(maxsize=1)
def _thread_pools(modules: int) -> Any:
    """Finding them takes milliseconds, and only an import can add one."""
    return ThreadpoolController()


@one_thread()
def side_by_side(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    size: int,
    *,
    is_thread_safe: bool = True,
    collect: Callable[[Iterator[Result]], Any] = list,
) -> Any:
    """The `work` on each item, which `collect` gets in the items' order.

    `size` is about how many numbers the work on one item holds. The work has the caller's grad
    mode, and a call within it has its share of the cores. It must draw on no global random state
    unless `is_thread_safe` is false, in which case the caller's thread does all of it.
    """
    limits = size // _VALUES_PER_THREAD, _MAX_VALUES // max(size, 1), _MAX_THREADS
    threads = min(_share.cores, len(items), *limits)

    def unless_stopped(item: Item) -> Result:
        if any(stop.is_set() for stop in _share.stops):
            raise CancelledError
        return work(item)

    if threads < 2 or not is_thread_safe:
        return collect(map(unless_stopped, items))

    cores, stops = _share.cores // threads, (*_share.stops, threading.Event())
    has_grad, is_inference = torch.is_grad_enabled(), torch.is_inference_mode_enabled()

    def task(item: Item) -> Result:
        _share.cores, _share.stops = cores, stops
        with one_thread(), torch.inference_mode(is_inference), torch.set_grad_enabled(has_grad):
            return unless_stopped(item)

    def results(pool: ThreadPoolExecutor) -> Iterator[Result]:
        started: deque[Future[Result]] = deque()
        for item in items:
            started.append(pool.submit(task, item))
            if len(started) > 2 * threads:  # results that wait their turn take memory
                yield started.popleft().result()
        yield from (future.result() for future in started)

    with ThreadPoolExecutor(threads, "openset-fit") as pool:
        try:
            return collect(results(pool))
        finally:
            stops[-1].set()  # after an error or Ctrl-C, the tasks end at their next call of this
