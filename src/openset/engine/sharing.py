"""Shares the batches of a stream out among the processes that `torchrun` started."""

from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from itertools import chain, count, islice, tee, zip_longest
from typing import Any, Protocol

from openset.data.sample import Sample
from openset.engine.engine import Embedded, Engine, Skip
from openset.errors import OpenSetError

_BATCHES_PER_EXCHANGE = 8


class Peers(Protocol):
    """What is needed of `Processes`, which imports torch."""

    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    def gather(self, mine: Any) -> list[Any]: ...


# Only the command line sets this. In a user's own program, each process may have other inputs.
PEERS: ContextVar[Peers | None] = ContextVar("peers", default=None)


class SharedEngine(Engine):
    """Each process embeds every nth batch, and all get every batch, as a single process would."""

    def stream(self, samples: Iterable[Any], skip: Skip | None = None) -> Iterator[Embedded]:
        if (peers := PEERS.get()) is None:
            return super().stream(samples, skip)
        return self._stream_among(peers, iter(samples), skip)

    def _stream_among(
        self, peers: Peers, samples: Iterator[Sample], skip: Skip | None
    ) -> Iterator[Embedded]:
        size = min(peers.gather(self.runtime.batch_size))
        batches, listed = tee(iter(lambda: list(islice(samples, size)), []))
        own_samples = chain.from_iterable(islice(batches, peers.rank, None, peers.size))
        starts = count(peers.rank * size, peers.size * size)
        own = map(_without_sources, self.stream_batches(own_samples, size, starts, skip))
        while any(shares := peers.gather(list(islice(own, _BATCHES_PER_EXCHANGE)))):
            for batch in filter(None, chain.from_iterable(zip_longest(*shares))):
                whole = next(listed, [])
                if [one.name for one in whole] != [one.name for one in batch.samples]:
                    raise OpenSetError("the processes see other inputs; give each the same data")
                yield _with_samples(batch, whole)


def _without_sources(batch: Embedded) -> Embedded:
    """A source may be a whole picture or archive, and every process has it anyway."""
    return _with_samples(batch, [Sample(one.name, None) for one in batch.samples])


def _with_samples(batch: Embedded, samples: list[Sample]) -> Embedded:
    batch.samples = samples
    for row, checked in batch.checks.items():
        checked.sample = samples[row]
    return batch
