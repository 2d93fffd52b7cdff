"""Tells whether a model has seen an input before, also as a resized, turned or cropped copy."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from openset.data.images.near_duplicates import DETAIL, stands_out_in_detail
from openset.data.sample import NEW as NEW
from openset.data.sample import RIVAL, Checked, fingerprints_of
from openset.model.seen_examples import NO_HASH, SeenExamples
from openset.runtime.threads import one_thread, side_by_side
from openset.vectors.neighbours import Neighbours, kneighbors

# In grey levels. Copies of photos lie within 1, and other shots of the same scene beyond 4.
_MAX_DISTANCE = 4.0
_MAX_SHARE_OF_RIVAL = 0.45
_INPUTS_PER_TASK, _VALUES_PER_TASK = 64, 2**24


class DuplicateIndex:
    def __init__(self, record: SeenExamples) -> None:
        self._record = record
        # Where rows share a hash, a hash of pixels wins, and then the last row.
        self._hashes, places = np.unique(record.hashes.T.numpy().ravel()[::-1], return_index=True)
        rows = (record.hashes.numel() - 1 - places) % max(1, len(record))
        self._row_of_hash = np.where(self._hashes == NO_HASH, NEW, rows)
        has_one = record.fingerprints.isfinite().any(1)
        self._fingerprinted = has_one.nonzero()[:, 0]
        self._fingerprints = record.fingerprints[has_one].float()
        self._labels = record.labels[has_one]

    @one_thread()
    def rows_of(self, samples: Sequence[Checked], labels: Tensor) -> Tensor:
        """Each input's row in the record, or `NEW`.

        An inexact copy must have its original's class: with another, it was edited on purpose.
        """
        rows = self.exact_rows(samples)
        tasks = []
        for label in labels[rows == NEW].unique():
            if len(own := (self._labels == label).nonzero()[:, 0]):
                places = ((rows == NEW) & (labels == label)).nonzero()[:, 0]
                tasks += [(part, own) for part in places.split(_INPUTS_PER_TASK)]

        def search(task: tuple[Tensor, Tensor]) -> None:
            part, own = task
            found = self._originals([samples[place] for place in part.tolist()], own)
            rows[part] = self._fingerprinted[found].masked_fill(found == NEW, NEW)

        side_by_side(search, tasks, _VALUES_PER_TASK)
        return rows

    def exact_rows(self, samples: Sequence[Checked]) -> Tensor:
        """The same, for exact copies alone. Of an input's hashes, the first known one counts."""
        rows = np.full(len(samples), NEW)
        if len(self._hashes) and len(samples):
            digests = np.array([d for one in samples for d in (*one.digests, one.pixel_digest)])
            owners = np.arange(len(samples)).repeat([len(one.digests) + 1 for one in samples])
            places = self._hashes.searchsorted(digests).clip(max=len(self._hashes) - 1)
            known = (self._hashes[places] == digests) & (self._row_of_hash[places] != NEW)
            matched, firsts = np.unique(owners[known], return_index=True)
            rows[matched] = self._row_of_hash[places[known][firsts]]
        return torch.from_numpy(rows)

    def found(self, samples: Sequence[Checked], rows: Tensor) -> Tensor:
        """A mask over the record of all that is among these inputs, given their `rows_of`."""
        digests = torch.tensor([d for s in samples for d in s.digests], dtype=torch.long)
        mask = torch.isin(self._record.hashes[:, 0], digests)
        mask[rows[rows != NEW]] = True
        return mask

    def _originals(self, samples: Sequence[Checked], own: Tensor) -> Tensor:
        """For inputs of one class, their originals among that class's `own` fingerprints."""
        queries, of_class = torch.from_numpy(fingerprints_of(samples)), self._fingerprints[own]
        found = torch.full((len(samples),), NEW)
        # Most inputs are far from all of their class, and so need no search of the other classes.
        is_near = kneighbors(queries, of_class, 1).distances[:, 0] < 2 * _MAX_DISTANCE
        if is_near.any():
            nearest = nearest_rows(queries[is_near], self._fingerprints).indices
            is_copy = are_copies(queries[is_near], self._fingerprints[nearest])
            found[is_near] = nearest[:, 0].where(is_copy & torch.isin(nearest[:, 0], own), NEW)
        if rest := list(compress(samples, (found == NEW).tolist())):
            edited = torch.tensor(rest[0].edited_from(rest, of_class.numpy()))
            found[found == NEW] = own[edited].masked_fill(edited == NEW, NEW)
        return found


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
