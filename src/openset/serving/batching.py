"""The thread that owns the device. It runs the inputs of concurrent requests in one batch."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from threading import Condition, Thread
from typing import Any, NamedTuple, TypeVar

import numpy as np

from openset.data.sample import Array, Sample
from openset.errors import TooManyPixelsError
from openset.prediction import Prediction
from openset.serving.background import running_future
from openset.serving.drift_watch import Seen
from openset.serving.limits import BusyError, TooLargeError
from openset.serving.live import LiveModel
from openset.serving.readers import Readers

Result = tuple[Prediction, Array | None]
Watch = Callable[[LiveModel, Seen], None]
T = TypeVar("T")
# How long a batch waits for the clients of the last one: a share of its time, up to these seconds.
_PATIENCE, _PATIENCE_IF_FLAT = 0.3, 1.0
_MAX_WAIT = 0.05


@dataclass(slots=True)
class _Request:
    live: LiveModel  # a request keeps the version that it started with
    samples: Sequence[Sample]
    results: list[Any]
    answer: Future[list[Result]]
    watch: Watch | None
    missing: int = 0


class _Job(NamedTuple):
    request: _Request
    row: int
    values: Array


class Batcher:
    def __init__(self, readers: Readers, on_batch: Callable[[int], None]) -> None:
        self._readers, self._on_batch = readers, on_batch
        self._jobs: deque[_Job] = deque()
        self._calls: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._changed = Condition()
        self._unanswered, self._wanted, self._is_closed = 0, 1, False
        self._thread = Thread(target=self._run, daemon=True)
        self._thread.start()

    def submit(
        self, live: LiveModel, samples: Sequence[Sample], watch: Watch | None = None
    ) -> Future[list[Result]]:
        """All of a request, or none if too many inputs would then be waiting.

        `watch` gets each input before its answer, while its decoded values are at hand.
        """
        with self._changed:
            if self._unanswered + len(samples) > (most := live.payloads.max_queued):
                raise BusyError(f"over {most:,} inputs are waiting; try again in a moment")
            self._unanswered += len(samples)
        request = _Request(live, samples, [None] * len(samples), running_future(), watch)
        request.answer.add_done_callback(partial(self._answered, len(samples)))
        decode, enqueue = partial(self._decode, live), partial(self._enqueue, request)
        self._readers.map(decode, samples, enqueue, request.answer)
        return request.answer

    def call(self, work: Callable[..., T], *arguments: Any) -> T:
        """Runs other work with a live model between two batches, and waits for it."""
        outcome: Future[T] = Future()
        with self._changed:
            self._calls.append((partial(work, *arguments), outcome))
            self._changed.notify()
        return outcome.result()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join()

    def _answered(self, count: int, _: object) -> None:
        with self._changed:
            self._unanswered -= count

    def _decode(self, live: LiveModel, sample: Sample) -> Array | Prediction:
        values, error = self._readers.read(live.payloads.decode, sample.source)
        if isinstance(error, TooManyPixelsError):
            raise TooLargeError(f"input {sample.name}: {error}")
        if values is None:
            return sample.placed(Prediction(sample.name, "error", error=str(error)))
        return np.asarray(values)

    def _enqueue(self, request: _Request, decoded: list[Array | Prediction]) -> None:
        jobs = []
        for row, one in enumerate(decoded):
            if isinstance(one, Prediction):
                request.results[row] = one, None
                if request.watch:
                    request.watch(request.live, Seen(request.samples[row], one))
            else:
                jobs.append(_Job(request, row, one))
        if not jobs:
            request.answer.set_result(request.results)
            return
        request.missing = len(jobs)
        with self._changed:
            self._jobs += jobs
            if len(self._jobs) >= self._wanted:
                self._changed.notify()

    def _run(self) -> None:
        expected, patience = 1, 0.0
        while self._wait():
            if self._calls:
                _settle(*self._calls.popleft())
            if self._jobs:
                batch, start = self._next_batch(expected, patience), time.monotonic()
                self._predict(batch)
                # Those clients will soon be back, and one large batch beats two small ones.
                expected = len(batch) + len(self._jobs)
                share = _PATIENCE_IF_FLAT if batch[0].request.live.has_flat_cost else _PATIENCE
                patience = min(share * (time.monotonic() - start), _MAX_WAIT)
                del batch  # it would keep a model alive that is no longer live

    def _wait(self) -> bool:
        """False once the batcher is closed, and has nothing left to do."""
        with self._changed:
            self._wanted = 1
            self._changed.wait_for(lambda: self._jobs or self._calls or self._is_closed)
            return bool(self._jobs or self._calls)

    def _next_batch(self, expected: int, patience: float) -> list[_Job]:
        with self._changed:
            live, batch = self._jobs[0].request.live, list[_Job]()
            self._wanted = min(expected, size := live.model.batch_size)
            self._changed.wait_for(lambda: len(self._jobs) >= self._wanted, patience)
            while self._jobs and self._jobs[0].request.live is live and len(batch) < size:
                batch.append(self._jobs.popleft())
        return batch

    def _predict(self, batch: list[_Job]) -> None:
        live = batch[0].request.live
        try:
            outputs = live.run([job.values for job in batch])
            names = (job.request.samples[job.row].name for job in batch)
            predictions = live.model.name_verdicts(live.model.decide(outputs, None), names)
        except Exception as error:  # it is each request's to report, and the next batch must run
            for job in batch:
                if not job.request.answer.done():
                    job.request.answer.set_exception(error)
            return
        self._on_batch(len(batch))
        for job, prediction, row in zip(batch, predictions, outputs.embeddings, strict=True):
            request = job.request
            prediction = request.samples[job.row].placed(prediction)
            request.results[job.row] = prediction, (embedding := row.copy())
            if request.watch:
                seen = Seen(request.samples[job.row], prediction, embedding, job.values)
                request.watch(live, seen)
            request.missing -= 1
            if not request.missing:
                request.answer.set_result(request.results)


def _settle(work: Callable[[], T], outcome: Future[T]) -> None:
    try:
        outcome.set_result(work())
    except Exception as error:
        outcome.set_exception(error)
