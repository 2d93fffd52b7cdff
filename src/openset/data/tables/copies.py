"""What a row is recognised by. Two people may give the same ratings and still be two examples.

A row whose values chance would not produce twice is known by them. Any row is also known by its
company: by the whole table that it is in, in any order, and by a long run of rows around it.
"""

import hashlib
from collections.abc import Sequence

import numpy as np

from openset.data.names import as_whole
from openset.data.sample import Array, digest_of_array
from openset.data.splits import members_of

_MAX_CHANCE = 0.01
_MAX_COPIES = 3  # a row that comes more often is a common one
_TELLING_COLUMNS = 3
_RUN = 32
_MIN_CHANGES_IN_RUN = 12  # a run of sorted ratings could be anyone's
# Odd, so that multiplying by it loses no bits.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def value_digest(vector: Array, label: str) -> int:
    """Of the features as the model reads them, and the label."""
    hashed = hashlib.sha256(label.casefold().encode("utf-8", "replace")).digest()
    return digest_of_array(np.frombuffer(vector.tobytes() + hashed, np.uint8))


def company_digests(vectors: Array, labels: Sequence[str]) -> Array:
    """For each row: that of its table, of the run that it starts, and of the run that it ends.

    A run that is too short or too plain gives the table's again.
    """
    pairs = zip(vectors, map(as_whole, labels), strict=True)
    rows = np.array([value_digest(*pair) for pair in pairs], np.int64).view(np.uint64)
    occurrence = np.zeros_like(rows)
    for same in members_of(rows):
        occurrence[same] = np.arange(len(same))
    in_table = (rows * _MIXER + rows.sum()) * _MIXER + occurrence
    digests = np.stack([in_table] * 3, axis=1)

    if len(rows) >= _RUN:
        windows = np.lib.stride_tricks.sliding_window_view(rows, _RUN)
        runs = windows @ np.cumprod(np.full(_RUN, _MIXER))
        changes = (windows[:, 1:] != windows[:, :-1]).sum(1)
        starts = np.flatnonzero(changes >= _MIN_CHANGES_IN_RUN)
        digests[starts, 1], digests[starts + _RUN - 1, 2] = runs[starts], ~runs[starts]
    return digests.view(np.int64)


def are_distinctive(columns: Sequence[Array]) -> Array:
    """A mask of the rows that another would hardly equal by chance. `columns` are encoded."""
    codes = np.stack([_codes(column) for column in columns], axis=1)
    count, rows = len(codes), _codes(codes)
    copies = np.bincount(rows)[rows]
    own = np.where(copies <= _MAX_COPIES, copies - 0.5, 0)[:, None]
    shares = (np.stack([np.bincount(code)[code] for code in codes.T], axis=1) - own) / count
    # Answers that go together repeat far more often than their shares say. So unless the table
    # shows that rows hardly repeat, only a row's rarest values count.
    if np.mean(copies > 1) > _MAX_CHANCE:
        shares = np.sort(shares, axis=1)[:, :_TELLING_COLUMNS]
    return np.asarray(count * shares.prod(axis=1) < _MAX_CHANCE)


def _codes(values: Array) -> Array:
    """The same number for equal rows."""
    as_bytes = np.ascontiguousarray(values).view(f"V{values.itemsize * values.shape[1]}")
    return np.unique(as_bytes.ravel(), return_inverse=True)[1]
