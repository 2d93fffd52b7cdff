"""The hashes by which a model recognises a row that it has seen.

Two people may give the same ratings and still be two examples. So a row is recognised by its values
only if chance would hardly produce them twice. Any row is also recognised by its context: the whole
table in any order, or a long run of rows around it.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from openset.data.names import as_whole
from openset.data.sample import Array, digest_of_array
from openset.data.splits import members_of

# Odd, so that multiplying by it loses no bits.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class RowCopyRules:
    """When two equal rows are one example. These are judgements, and no data set chose them."""

    max_chance: float = 0.01  # that another row equals a distinctive row
    max_copies: int = 3  # a row that occurs more often is a common one
    rarest_columns: int = 3  # that count, in a table whose rows repeat
    run: int = 32  # rows; model files store the hashes of runs
    min_changes: int = 12  # within a run, since a run of sorted ratings could be from any table


_RULES = RowCopyRules()


def value_digest(vector: Array, label: str) -> int:
    """The hash of the encoded features and the label."""
    hashed = hashlib.sha256(label.casefold().encode("utf-8", "replace")).digest()
    return digest_of_array(np.frombuffer(vector.tobytes() + hashed, np.uint8))


def context_digests(vectors: Array, labels: Sequence[str]) -> Array:
    """Three hashes for each row: in its table, of the run that it starts, and of the run it ends.

    Where a run is too short or too uniform, the first hash is repeated.
    """
    pairs = zip(vectors, map(as_whole, labels), strict=True)
    rows = np.array([value_digest(*pair) for pair in pairs], np.int64).view(np.uint64)
    occurrence = np.zeros_like(rows)
    for same in members_of(rows):
        occurrence[same] = np.arange(len(same))
    in_table = (rows * _MIXER + rows.sum()) * _MIXER + occurrence
    digests = np.stack([in_table] * 3, axis=1)

    if len(rows) >= _RULES.run:
        windows = np.lib.stride_tricks.sliding_window_view(rows, _RULES.run)
        runs = windows @ np.cumprod(np.full(_RULES.run, _MIXER))
        changes = (windows[:, 1:] != windows[:, :-1]).sum(1)
        starts = np.flatnonzero(changes >= _RULES.min_changes)
        digests[starts, 1], digests[starts + _RULES.run - 1, 2] = runs[starts], ~runs[starts]
    return digests.view(np.int64)


def are_distinctive(columns: Sequence[Array]) -> Array:
    """A mask of the rows that another would hardly equal by chance. `columns` are encoded."""
    codes = np.stack([_codes(column) for column in columns], axis=1)
    count, rows = len(codes), _codes(codes)
    copies = np.bincount(rows)[rows]
    own = np.where(copies <= _RULES.max_copies, copies - 0.5, 0)[:, None]
    shares = (np.stack([np.bincount(code)[code] for code in codes.T], axis=1) - own) / count
    # Correlated answers repeat far more often than their shares say. So unless the table
    # shows that rows hardly repeat, only a row's rarest values count.
    if np.mean(copies > 1) > _RULES.max_chance:
        shares = np.sort(shares, axis=1)[:, : _RULES.rarest_columns]
    return np.asarray(count * shares.prod(axis=1) < _RULES.max_chance)


def _codes(values: Array) -> Array:
    """A number for each row, which equal rows share."""
    as_bytes = np.ascontiguousarray(values).view(f"V{values.itemsize * values.shape[1]}")
    return np.unique(as_bytes.ravel(), return_inverse=True)[1]
