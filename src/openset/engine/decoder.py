"""All the work on one sample that comes before the network."""

from dataclasses import dataclass
from typing import NamedTuple

from openset.data.modality import Modality
from openset.data.prefetch import Portable
from openset.data.sample import Array, Checked, Sample
from openset.runtime.cache import EmbeddingCache


class Decoded(NamedTuple):
    """What was found of a sample beside its values."""

    digest: int = 0  # 0 where neither a cache nor a check needs it
    cached: bytes | None = None  # its embedding, if the cache has one
    checked: Checked | None = None


@dataclass(frozen=True)
class Decoder:
    """It pickles, and so do its arguments and results, so any thread or process may run it."""

    modality: Modality
    checks: bool = False  # whether to give each sample's `Checked`, by which a model recognises it

    def decode(
        self, given: Sample | Checked, cache: EmbeddingCache | None = None
    ) -> tuple[Array | None, Decoded | None]:
        """The values, unless the cache has the embedding, and what else there is to tell.

        Raises `UnreadableInputError`. A sample whose check kept its values is not read again.
        """
        if isinstance(given, Checked):
            cached = cache.get(given.digests[0]) if cache else None
            if cached or self._has_values(given):
                found = Decoded(given.digests[0], cached, given if self.checks else None)
                return None if cached else given.values, found
            given = given.sample
        with self.modality.open(given) as opened:
            if not (cache or self.checks):
                return opened.values(), None
            digest = opened.digest()
            cached = cache.get(digest) if cache else None
            if cached and not self.checks:
                return None, Decoded(digest, cached)
            values = opened.values()
            checked = self.modality.as_checked(given, digest, values) if self.checks else None
            return None if cached else values, Decoded(digest, cached, checked)

    def portable(self, given: Sample | Checked) -> Portable:
        if isinstance(given, Sample):
            return self.modality.portable(given)
        return None if self._has_values(given) else self.modality.portable(given.sample)

    def _has_values(self, checked: Checked) -> bool:
        # The check may have been for a network of another size.
        return checked.values is not None and checked.values.shape == self.modality.shape
