"""Decodes inputs on a pool of threads, and runs those of concurrent requests in one batch."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Condition, Thread
from typing import Any, NamedTuple

from openset.data.sample import Array, Sample
from openset.errors import TooManyPixelsError, UnreadableInputError
from openset.model.predictor import Predictor
from openset.prediction import Prediction
from openset.runtime.cores import usable_cores
from openset.serving.limits import BusyError, TooLargeError

Result = tuple[Prediction, Array | None]
_MAX_DECODERS = 8  # each may hold a very large picture
# How long a batch waits for the clients of the last one: a share of its time, up to these seconds.
_PATIENCE = 0.3
_MAX_WAIT = 0.05


class _Job(NamedTuple):
    model: Predictor
    name: str | int
    values: Any
    result: Future[Result]


class Batcher:
    def __init__(self, on_batch: Callable[[int], None]) -> None:
        self._decoders = ThreadPoolExecutor(min(usable_cores(), _MAX_DECODERS))
        self._jobs: deque[_Job] = deque()
        self._changed, self._on_batch = Condition(), on_batch
        self._unanswered, self._is_closed = 0, False
        self._thread = Thread(target=self._run, daemon=True)
        self._thread.start()

    def submit(
        self, model: Predictor, samples: Sequence[Sample], most: int
    ) -> list[Future[Result]]:
        """All of a request, or none if over `most` inputs would then be waiting."""
        with self._changed:
            if self._unanswered + len(samples) > most:
                raise BusyError(f"over {most:,} inputs are waiting; try again in a moment")
            self._unanswered += len(samples)
        results: list[Future[Result]] = [Future() for _ in samples]
        for sample, result in zip(samples, results, strict=True):
            result.set_running_or_notify_cancel()
            result.add_done_callback(self._answered)
            self._decoders.submit(self._decode, model, sample, result)
        return results

    def close(self) -> None:
        self._decoders.shutdown()
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join()

    def _answered(self, _: Future[Result]) -> None:
        with self._changed:
            self._unanswered -= 1

    def _decode(self, model: Predictor, sample: Sample, result: Future[Result]) -> None:
        try:
            job = _Job(model, sample.name, model.engine.decoder.decode(sample)[0], result)
        except TooManyPixelsError as error:
            result.set_exception(TooLargeError(f"input {sample.name}: {error}"))
        except UnreadableInputError as error:
            result.set_result((Prediction(sample.name, "error", error=str(error)), None))
        except Exception as error:
            result.set_exception(error)
        else:
            with self._changed:
                self._jobs.append(job)
                self._changed.notify()

    def _run(self) -> None:
        expected, patience = 1, 0.0
        while batch := self._next_batch(expected, patience):
            start = time.monotonic()
            self._predict(batch)
            # Those clients will soon be back, and one large batch is faster than two small ones.
            expected = len(batch) + len(self._jobs)
            patience = min(_PATIENCE * (time.monotonic() - start), _MAX_WAIT)
            del batch  # it would keep a model alive that is no longer live

    def _next_batch(self, expected: int, patience: float) -> list[_Job]:
        """Empty once the batcher is closed. A request keeps the model that it started with."""
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._is_closed)
            if not self._jobs:
                return []
            model, batch = self._jobs[0].model, [self._jobs.popleft()]
            size = model.batch_size
            self._changed.wait_for(lambda: len(self._jobs) + 1 >= min(expected, size), patience)
            while self._jobs and self._jobs[0].model is model and len(batch) < size:
                batch.append(self._jobs.popleft())
        return batch

    def _predict(self, batch: list[_Job]) -> None:
        model = batch[0].model
        try:
            outputs = model.engine.run([job.values for job in batch])
            verdicts = model.decide(outputs, None)
            predictions = model.name_verdicts(verdicts, (job.name for job in batch))
        except Exception as error:  # it is each request's to report, and the next batch must run
            for job in batch:
                job.result.set_exception(error)
            return
        self._on_batch(len(batch))
        for job, prediction, row in zip(batch, predictions, outputs.embeddings, strict=True):
            job.result.set_result((prediction, row.copy()))
