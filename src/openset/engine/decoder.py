"""All the work on one sample that comes before the network."""

from dataclasses import dataclass
from typing import NamedTuple

from openset.data.modality import Modality
from openset.data.sample import Array, Checked, Sample
from openset.runtime.cache import EmbeddingCache


class Decoded(NamedTuple):
    digest: int  # 0 where neither a cache nor a check needs it
    cached: bytes | None  # its embedding, if the cache has one
    values: Array | None  # None where the cached embedding is all that is needed
    checked: Checked | None


@dataclass(frozen=True)
class Decoder:
    """It pickles, and so do its arguments and results, so any thread or process may run it."""

    modality: Modality
    checks: bool = False  # whether to give each sample's `Checked`, by which a model recognises it

    def decode(self, given: Sample | Checked, cache: EmbeddingCache | None = None) -> Decoded:
        """Raises `UnreadableInputError`. A sample whose check kept its values is not read again."""
        if isinstance(given, Checked):
            # The check may have been for a network of another size.
            if given.values is not None and given.values.shape == self.modality.shape:
                digest = given.digests[0]
                return Decoded(digest, cache.get(digest) if cache else None, given.values, given)
            given = given.sample
        with self.modality.open(given) as opened:
            digest = opened.digest() if cache or self.checks else 0
            cached = cache.get(digest) if cache else None
            if cached and not self.checks:
                return Decoded(digest, cached, None, None)
            values = opened.values()
            checked = self.modality.as_checked(given, digest, values) if self.checks else None
            return Decoded(digest, cached, values, checked)
