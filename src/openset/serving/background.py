"""Work beside the predictions, on threads that end with it."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Lock, Thread
from typing import Any, TypeVar

from openset.errors import OpenSetError
from openset.runtime.messages import log
from openset.serving.limits import ConflictError

Result = TypeVar("Result")


def run_in_new_thread(work: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
    """Runs torch work, and waits for it.

    OpenMP keeps helpers for each living thread that has used it. With more helpers than cores
    they sleep between layers, which slowed every prediction by a sixth.
    """
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work, *arguments, **options).result()


def running_future() -> Future[Any]:
    """One that a request which is cancelled cannot cancel, so its result can always be set."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


class BackgroundJob:
    """Long work of one kind, such as learning. Only one run is under way at a time."""

    def __init__(self, name: str) -> None:
        self._name, self._running = name, Lock()
        self._error: str | None = None

    def start(self, work: Callable[[], object]) -> None:
        if not self._running.acquire(blocking=False):
            raise ConflictError(f"{self._name} is already under way.")
        self._error = None
        Thread(target=self._run, args=[work], daemon=True).start()

    def forget_error(self) -> None:
        self._error = None

    @property
    def is_busy(self) -> bool:
        return self._running.locked()

    def wait(self) -> None:
        with self._running:
            pass

    @property
    def state(self) -> dict[str, Any]:
        return {"busy": self.is_busy, "error": self._error}

    def _run(self, work: Callable[[], object]) -> None:
        try:
            work()
        except Exception as error:  # the page shows it, and the service goes on
            self._error = f"{self._name} failed: {error}"
            log.error("%s", self._error, exc_info=not isinstance(error, OpenSetError))
        finally:
            self._running.release()
