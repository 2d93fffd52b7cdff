"""What the engine needs of a library that runs networks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from openset.data.sample import Array
from openset.runtime.cache import EmbeddingCache

# From a batch of embeddings to more outputs by name, both on the runtime's device.
Then = Callable[[Any], Mapping[str, Any]]


class Outputs(NamedTuple):
    """Arrays on the CPU, each with a row for every input."""

    embeddings: Array  # float32, inputs x features
    others: Mapping[str, Array] = {}  # an export's graph also computes the verdicts


class Runtime(ABC):
    """Runs one model's network on batches of decoded values.

    A runtime decides the device, the precision and the size of a batch. It never sees a file, an
    unreadable input or a cached embedding: the engine deals with those. It is copied and
    pickled with its model. docs/architecture.md says how to add one.
    """

    @property
    @abstractmethod
    def batch_size(self) -> int:
        """The most inputs that `run` is given at once. `Modality.batch_size` suits a CPU."""

    @abstractmethod
    def run(self, values: Array) -> Outputs:
        """The outputs for one or more inputs, in their order.

        `values` are stacked as the modality reads them: batch x size x size x 3 bytes for images,
        and batch x features in float32 for a table. No row may depend on the rest of its batch.
        """

    @abstractmethod
    def report_device(self) -> None:
        """Log where the network runs, and in which precision."""

    @property
    def batches_ahead(self) -> int:
        """How many batches it can work on while the caller does something else."""
        return 0

    def note_wait(self, seconds: float) -> None:
        """Told how long a stream has waited for it so far, which may make compiling worthwhile."""
        return

    def warm_up(self, then: Then | None = None) -> None:
        """Do now what the first batch of each size would otherwise have to wait for."""
        return

    def new_batch(self, count: int, like: Array) -> Array:
        """Room for the values of `count` inputs, in memory that suits the device."""
        return np.empty((count, *like.shape), like.dtype)

    def start(self, values: Array, then: Then | None = None) -> Callable[[], Outputs]:
        """Begins `run`, and returns a function that waits for the outputs.

        A runtime may add the results of `then` to the outputs. If not, the model computes those.
        """
        outputs = self.run(values)
        return lambda: outputs

    def open_cache(self) -> EmbeddingCache | None:
        """A cache whose key holds all that decides an embedding, or None if no key can."""
        return None
