"""Tells whether a model has seen an input before, also as a resized, turned or cropped copy."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from openset.data.images.near_duplicates import DETAIL, stands_out_in_detail
from openset.data.sample import NEW as NEW
from openset.data.sample import RIVAL, Checked
from openset.model.seen_examples import NO_HASH, SeenExamples
from openset.vectors.geometry import CHUNK
from openset.vectors.neighbours import Neighbours, kneighbors

# In grey levels. Copies of photos lie within 1, and other shots of the same scene beyond 4.
_MAX_DISTANCE = 4.0
_MAX_SHARE_OF_RIVAL = 0.45


class DuplicateIndex:
    def __init__(self, record: SeenExamples) -> None:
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
            for part in unmatched.split(CHUNK):
                queries = np.stack([samples[index].fingerprint for index in part.tolist()])
                rows[part] = self._originals(torch.from_numpy(queries), labels[part])
            self._add_edited(rows, samples, labels)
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
        nearest = nearest_rows(queries, self._fingerprints).indices
        is_copy = are_copies(queries, self._fingerprints[nearest])
        rows = self._fingerprinted[nearest[:, 0]]
        return rows.masked_fill(~is_copy | (self._record.labels[rows] != labels), NEW)

    def _add_edited(self, rows: Tensor, samples: Sequence[Checked], labels: Tensor) -> None:
        """Fill in the rows that are still `NEW`, class by class."""
        stored_labels = self._record.labels[self._fingerprinted]
        for label in labels[rows == NEW].unique():
            own = (stored_labels == label).nonzero()[:, 0]
            places = ((rows == NEW) & (labels == label)).nonzero()[:, 0]
            if len(own):
                wanted = [samples[place] for place in places.tolist()]
                found = torch.tensor(wanted[0].edited_from(wanted, self._fingerprints[own].numpy()))
                rows[places] = self._fingerprinted[own[found]].masked_fill(found == NEW, NEW)


def nearest_rows(queries: Tensor, rows: Tensor, extra: int = 0) -> Neighbours:
    """The distances from the nearest to the rival, or `extra` further, and whose they are."""
    found = kneighbors(queries, rows, RIVAL + extra)
    # The search rounds too coarsely to order the smallest distances.
    distances, order = found.distances.sort(stable=True)
    return Neighbours(distances, found.indices.gather(1, order))


def are_copies(fingerprints: Tensor, neighbours: Tensor) -> Tensor:
    """Whether each is a copy of its nearest, given the fingerprints of its `nearest_rows`."""
    differences = neighbours - fingerprints[:, None]
    distances = differences.norm(dim=2)
    is_near = distances[:, 0] < (_MAX_SHARE_OF_RIVAL * distances[:, -1]).clamp_max(_MAX_DISTANCE)
    in_detail = differences[..., DETAIL].norm(dim=2).numpy()
    return torch.from_numpy(stands_out_in_detail(in_detail)).logical_and(is_near)
