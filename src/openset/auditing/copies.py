"""Finds inputs that repeat another: exactly, saved again, resized, brightened or mirrored."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from openset.auditing.collecting import Collection
from openset.auditing.settings import AUDIT
from openset.data.images.near_duplicates import have_same_layout
from openset.data.sample import Array
from openset.measuring.duplicates import are_copies, nearest_rows
from openset.model.seen_examples import NO_HASH
from openset.vectors.geometry import unit
from openset.vectors.linkage import components


def exact_originals(found: Collection) -> Array:
    """For each row, the first row with the same content, which may be the row itself."""
    first: dict[int, int] = {}
    return np.array(
        [
            min(first.setdefault(h, row) for h in (c.digests[0], c.pixel_digest) if h != NO_HASH)
            for row, c in enumerate(found.checked)
        ]
    )


def copy_sets(found: Collection, originals: Array) -> Array:
    """A number for each row, which its copies share."""
    count = len(originals)
    pairs, distinct = [np.stack([np.arange(count), originals])], np.unique(originals)
    # A table's rows have no fingerprint: similar measurements are still two examples.
    if len(distinct) > 1 and found.checked[0].fingerprint.size:
        pairs += [distinct[some.numpy()] for some in _inexact_pairs(found, distinct)]
    return components(np.concatenate(pairs, axis=1), count)


def _inexact_pairs(found: Collection, rows: Array) -> list[Tensor]:
    checked: list[Any] = [found.checked[row] for row in rows.tolist()]
    fingerprints = torch.from_numpy(np.stack([one.fingerprint for one in checked]))
    own, nearest = torch.arange(len(rows)), _neighbours(fingerprints)[1]
    is_copy = are_copies(fingerprints, fingerprints[nearest])
    saved_again = torch.stack([own, nearest[:, 0]])[:, is_copy]

    distances, nearest = _neighbours(unit(found.embeddings[rows]))
    pairs = torch.stack([own, nearest[:, 0]])
    ratios = (distances[:, 0] / distances[:, -1]).square()
    is_edit = ratios < AUDIT.copy_ratio
    for row, twin in pairs[:, ~is_edit & (ratios < AUDIT.same_layout_ratio)].T.tolist():
        is_edit[row] = have_same_layout(checked[row].thumbnail, checked[twin].thumbnail)
    return [saved_again, pairs[:, is_edit]]


def _neighbours(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """The distances and indices of each row's nearest other rows."""
    distances, nearest = nearest_rows(vectors, vectors, 1)
    # An equal row may come before the row itself, and then takes its place.
    is_own = nearest == torch.arange(len(vectors))[:, None]
    return distances[:, 1:], torch.where(is_own, nearest[:, :1], nearest)[:, 1:]
