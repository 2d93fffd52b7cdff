"""Decodes samples ahead of the network, and embeds those that the cache lacks. Imports no torch."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import compress, count, islice
from typing import Any

import numpy as np

from openset.data.prefetch import read_ahead
from openset.data.sample import Array, Checked, Sample
from openset.engine.decoder import Decoded, Decoder
from openset.engine.runtime import Outputs, Runtime, Then
from openset.errors import OpenSetError, UnreadableInputError
from openset.runtime.cache import EmbeddingCache
from openset.runtime.messages import progress
from openset.runtime.scratch import large_array

# Given some samples' positions among all, and their checks, says for each whether to leave it out.
Skip = Callable[[list[int], list[Checked]], Sequence[bool]]
_NO_OUTPUTS = Outputs(np.empty((0, 0), np.float32))
_NOTHING_FOUND = Decoded()


@dataclass
class Embedded:
    """What became of consecutive samples. A row is a position in `samples`."""

    samples: list[Sample]
    rows: list[int] = field(default_factory=list)  # those that were embedded, in order
    outputs: Outputs = _NO_OUTPUTS  # for the `rows` alone
    errors: dict[int, str] = field(default_factory=dict)
    checks: dict[int, Checked] = field(default_factory=dict)  # also of the skipped rows

    @property
    def embeddings(self) -> Array:
        return self.outputs.embeddings

    @property
    def errors_by_name(self) -> dict[str | int, str]:
        return {self.samples[row].name: error for row, error in self.errors.items()}


@dataclass(frozen=True)
class Engine:
    decoder: Decoder
    runtime: Runtime
    cache: EmbeddingCache | None = None  # it holds embeddings, and none of the other outputs
    then: Then | None = None  # for a runtime that can go on from the embeddings, on its device

    def stream(
        self, samples: Iterable[Sample | Checked], skip: Skip | None = None
    ) -> Iterator[Embedded]:
        """One batch at a time, in order and in constant memory. `skip` needs the checks."""
        size = self.runtime.batch_size
        return self.stream_batches(samples, size, count(0, size), skip)

    def stream_batches(
        self,
        samples: Iterable[Sample | Checked],
        size: int,
        starts: Iterable[int],
        skip: Skip | None,
    ) -> Iterator[Embedded]:
        """`starts` are the batches' positions. A GPU has the next batch while one is yielded."""
        decode = partial(self.decoder.decode, cache=self.cache)
        decoded = read_ahead(samples, decode, self.decoder.portable, size)
        waited = 0.0
        started: deque[Callable[[], Embedded]] = deque()
        with self.cache or nullcontext(), closing(decoded):
            for start in starts:
                batch, found, values = self._next_batch(decoded, size)
                if not batch.samples:
                    break
                if skip:
                    unwanted = skip([start + row for row in found], list(batch.checks.values()))
                    values = _without(list(compress(found, unwanted)), found, values)
                finish = self.runtime.start(values, self.then) if len(values) else None
                started.append(partial(self._finish, batch, found, finish))
                if len(started) > self.runtime.batches_ahead:
                    before, batch = time.perf_counter(), started.popleft()()
                    self.runtime.note_wait(waited := waited + time.perf_counter() - before)
                    yield batch
            yield from (finish() for finish in started)

    def collect(
        self, samples: Sequence[Sample | Checked], skip: Skip | None = None, task: str = "Embedding"
    ) -> Embedded:
        """All the batches of `stream` as one, under a progress bar."""
        whole, embeddings = Embedded([]), _NO_OUTPUTS.embeddings
        others: dict[str, list[Array]] = {}
        with progress(task, len(samples)) as advance:
            for batch in self.stream(samples, skip):
                start, filled = len(whole.samples), len(whole.rows)
                if batch.rows:
                    if not filled:  # joining the batches at the end would take twice the memory
                        embeddings = large_array((len(samples), batch.embeddings.shape[1]))
                    embeddings[filled : filled + len(batch.rows)] = batch.embeddings
                for name, values in batch.outputs.others.items():
                    others.setdefault(name, []).append(values)
                whole.samples += batch.samples
                whole.rows += [start + row for row in batch.rows]
                whole.errors |= {start + row: error for row, error in batch.errors.items()}
                whole.checks |= {start + row: one for row, one in batch.checks.items()}
                advance(len(batch.samples))
        joined = {name: np.concatenate(parts) for name, parts in others.items()}
        whole.outputs = Outputs(embeddings[: len(whole.rows)], joined)
        return whole

    def run(self, values: Sequence[Array]) -> Outputs:
        """One batch, without the cache. The service forms its batches from concurrent requests."""
        batch = self.runtime.new_batch(len(values), values[0])
        return self.runtime.start(np.stack(values, out=batch), self.then)()

    def _next_batch(
        self, decoded: Iterator[tuple[Any, Array | None, Any]], size: int
    ) -> tuple[Embedded, dict[int, Decoded], Array]:
        """The batch without outputs, what was found of each readable row, and the fresh values."""
        batch, found, stacked, filled = Embedded([]), {}, _NO_OUTPUTS.embeddings, 0
        for row, (given, values, outcome) in enumerate(islice(decoded, size)):
            batch.samples.append(sample := given.sample if isinstance(given, Checked) else given)
            if isinstance(outcome, UnreadableInputError):
                batch.errors[row] = str(outcome)
                continue
            found[row] = outcome or _NOTHING_FOUND
            if outcome and outcome.checked:
                batch.checks[row] = outcome.checked
                outcome.checked.sample = sample  # a worker had only its portable form
            if values is not None:
                stacked = stacked if filled else self.runtime.new_batch(size - row, values)
                stacked[filled] = values
                filled += 1
        return batch, found, stacked[:filled]

    def _finish(
        self, batch: Embedded, found: dict[int, Decoded], finish: Callable[[], Outputs] | None
    ) -> Embedded:
        batch.rows, batch.outputs = list(found), finish() if finish else _NO_OUTPUTS
        if self.cache:
            digests = (one.digest for one in found.values() if not one.cached)
            fresh = dict(zip(digests, map(bytes, batch.embeddings), strict=True))
            hits = [one.digest for one in found.values() if one.cached]
            self.cache.put(fresh, hits)
            if hits:
                rows = b"".join(one.cached or fresh[one.digest] for one in found.values())
                batch.outputs = Outputs(
                    np.frombuffer(bytearray(rows), np.float32).reshape(len(found), -1)
                )
        return batch


def _without(rows: list[int], found: dict[int, Decoded], values: Array) -> Array:
    """Removes the rows from `found`, and returns the values of the fresh rows that remain."""
    fresh = [row for row, one in found.items() if not one.cached]
    for row in rows:
        del found[row]
    return values[[row in found for row in fresh]] if rows else values


def refuse_changed(errors: Mapping[str | int, str]) -> None:
    """For samples that were readable a moment ago."""
    for name, error in errors.items():
        raise OpenSetError(f"{name} changed during the run: {error}")
