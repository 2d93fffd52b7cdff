"""Decodes samples ahead of the network, and embeds those that the cache lacks. Imports no torch."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from openset.data.prefetch import read_batches
from openset.data.sample import Array, Checked, Sample
from openset.engine.decoder import Decoded, Decoder
from openset.engine.runtime import Outputs, Runtime
from openset.errors import OpenSetError, UnreadableInputError
from openset.runtime.cache import EmbeddingCache
from openset.runtime.messages import counted, log, progress

# Given some samples' positions among all, and their checks, says for each whether to leave it out.
Skip = Callable[[list[int], list[Checked]], Sequence[bool]]
_NO_OUTPUTS = Outputs(np.empty((0, 0), np.float32))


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

    def stream(
        self, samples: Iterable[Sample | Checked], skip: Skip | None = None
    ) -> Iterator[Embedded]:
        """One batch at a time, in order and in constant memory. `skip` needs the checks."""
        decode = partial(self.decoder.decode, cache=self.cache)
        start = hits = 0
        with self.cache or nullcontext():
            for pairs in read_batches(samples, decode, self.runtime.batch_size):
                batch = Embedded([g.sample if isinstance(g, Checked) else g for g, _ in pairs])
                decoded = {}
                for row, (_, outcome) in enumerate(pairs):
                    if isinstance(outcome, UnreadableInputError):
                        batch.errors[row] = str(outcome)
                    else:
                        decoded[row] = outcome
                batch.checks = {row: one.checked for row, one in decoded.items() if one.checked}
                if skip:
                    unwanted = skip([start + row for row in decoded], list(batch.checks.values()))
                    for row in list(compress(decoded, unwanted)):
                        del decoded[row]
                batch.rows, batch.outputs = list(decoded), self.run(list(decoded.values()))
                hits += sum(bool(one.cached) for one in decoded.values())
                start += len(pairs)
                yield batch
        if hits:
            log.info("Took %s from the cache.", counted(hits, "embedding"))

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
                        embeddings = np.empty((len(samples), batch.embeddings.shape[1]), np.float32)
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

    def run(self, decoded: Sequence[Decoded]) -> Outputs:
        """One batch. The service, whose samples arrive one by one, forms its batches itself."""
        fresh = [one for one in decoded if not one.cached]
        values: list[Any] = [one.values for one in fresh]
        outputs = self.runtime.run(np.stack(values)) if fresh else _NO_OUTPUTS
        if self.cache and fresh:
            pairs = zip(fresh, outputs.embeddings, strict=True)
            self.cache.put({one.digest: embedding.tobytes() for one, embedding in pairs})
        if len(fresh) == len(decoded):
            return outputs
        rest = iter(outputs.embeddings)
        rows = [np.frombuffer(d.cached, np.float32) if d.cached else next(rest) for d in decoded]
        return Outputs(np.stack(rows))


def refuse_changed(errors: Mapping[str | int, str]) -> None:
    """For samples that were readable a moment ago."""
    for name, error in errors.items():
        raise OpenSetError(f"{name} changed during the run: {error}")
