"""Tells whether a model has seen an input before, also one that was saved again or resized."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from openset.data.sample import Checked
from openset.model.example_record import NO_HASH, ExampleRecord

NEW = -1
# In grey levels. Copies of photos lie within 1, and other shots of the same scene beyond 4.
_MAX_DISTANCE = 4.0
# From a fixed camera all pictures are that close, so a copy must also be much nearer its original
# than the fourth nearest picture. Not the second: the data may hold a few copies itself.
_RIVAL = 4
_MAX_SHARE_OF_RIVAL = 0.45
MAX_PAIRS = 2**24


class Recogniser:
    def __init__(self, record: ExampleRecord) -> None:
        self._record = record
        columns = record.hashes.T.tolist()
        self._row_of = {h: row for c in columns for row, h in enumerate(c) if h != NO_HASH}
        has_one = record.fingerprints.isfinite().any(1)
        self._fingerprinted = has_one.nonzero()[:, 0]
        self._fingerprints = record.fingerprints[has_one].float()

    def rows_of(self, samples: Sequence[Checked], labels: Tensor) -> Tensor:
        """Each input's row in the record, or `NEW`.

        An inexact copy must have its original's class: with another, it was edited on purpose.
        """
        rows = self.exact_rows(samples)
        unmatched = (rows == NEW).nonzero()[:, 0]
        if len(self._fingerprints) and len(unmatched):
            for part in unmatched.split(max(1, MAX_PAIRS // len(self._fingerprints))):
                queries = np.stack([samples[index].fingerprint for index in part.tolist()])
                rows[part] = self._originals(torch.from_numpy(queries), labels[part])
        return rows

    def exact_rows(self, samples: Sequence[Checked]) -> Tensor:
        """The same, for exact copies alone."""
        return torch.tensor([self._exact_row(s) for s in samples], dtype=torch.long)

    def found(self, samples: Sequence[Checked], rows: Tensor) -> Tensor:
        """A mask over the record of all that is among these inputs, given their `rows_of`."""
        digests = torch.tensor([d for s in samples for d in s.digests], dtype=torch.long)
        mask = torch.isin(self._record.hashes[:, 0], digests)
        mask[rows[rows != NEW]] = True
        return mask

    def _exact_row(self, sample: Checked) -> int:
        digests = [*sample.digests, sample.pixel_digest]
        return next((self._row_of[d] for d in digests if d in self._row_of), NEW)

    def _originals(self, queries: Tensor, labels: Tensor) -> Tensor:
        distances, nearest = nearest_rows(queries, self._fingerprints)
        rows = self._fingerprinted[nearest[:, 0]]
        return rows.masked_fill(~are_copies(distances) | (self._record.labels[rows] != labels), NEW)


def nearest_rows(queries: Tensor, rows: Tensor, extra: int = 0) -> tuple[Tensor, Tensor]:
    """The distances from the nearest to the rival, or `extra` further, and whose they are."""
    nearest = torch.cdist(queries, rows).topk(min(_RIVAL + extra, len(rows)), largest=False).indices
    # Measured again, because cdist rounds too coarsely for the smallest distances.
    distances, order = (rows[nearest] - queries[:, None]).norm(dim=2).sort(stable=True)
    return distances, nearest.gather(1, order)


def are_copies(distances: Tensor) -> Tensor:
    """Whether each fingerprint is a copy of its nearest, given its `nearest_rows`."""
    return distances[:, 0] < (_MAX_SHARE_OF_RIVAL * distances[:, -1]).clamp_max(_MAX_DISTANCE)
