"""Columns that say which row it is, or when it was written, and not what it holds.

As features they give the class away in training, and make every later row look unknown.
"""

import re
from collections.abc import Sequence

import numpy as np

from openset.data.names import words_of
from openset.data.sample import Array

AN_ID, A_DATE = "an ID", "a date"
_ID_WORDS = {"id", "uid", "uuid", "guid"}
# Such a name may also be a measurement's, as `cell_number` is.
_LIKE_ID = re.compile(
    r".*(id|( |^)(no|nr|num|number|index|idx|key|serial|row|sample|patient|subject|case)|code)"
    r"|unnamed.*"
)
_DATE_WORDS = {"date", "day", "datetime", "time", "timestamp", "ts", "created", "updated"}
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_CLOCK = r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)? ?(z|utc|[+-]\d\d:?\d\d)?"
_DATE = re.compile(
    rf"(\d{{4}}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d\d(\d\d)?|\d{{4}}-\d\d"
    rf"|\d\d?[- ]{_MONTH}|{_MONTH}[- ]\d\d(\d\d)?"
    rf"|\d\d?[-. ]+{_MONTH}[-., ]+\d\d+|{_MONTH}\.? \d\d?,? \d{{4}})([t ,]+{_CLOCK})?",
    re.IGNORECASE,
)
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?")
_UNIX_SECONDS = (9.4e8, 2.3e9)  # the years 2000 to 2042
_SHEET_DAYS = (32_000, 55_000)
_MIN_EXPLAINED = 0.1
_MIN_ROWS = 10
_PROBES = 50
_MOSTLY = 0.95
# Where a measurement would repeat this often by chance, numbers that never do are a numbering.
_TELLING_REPEATS = 7


def texts_identify(name: str, texts: Sequence[str], *, are_numbers: bool) -> str | None:
    """What the column is, if it is no feature."""
    probes = texts[:: max(1, len(texts) // _PROBES)]
    if 2 * sum(bool(_DATE.fullmatch(text[:60])) for text in probes) > len(probes):
        return A_DATE
    is_id = not are_numbers and is_called_id(name) and len(set(texts)) > _MIN_ROWS
    return AN_ID if is_id else None


def numbers_identify(name: str, values: Array, labels: Array) -> str | None:
    """The same for numbers, whose classes are `labels`."""
    labels, values = labels[~np.isnan(values)], values[~np.isnan(values)]
    distinct, words = np.unique(values), words_of(name)
    if len(values) < _MIN_ROWS:
        return None
    is_idle, is_whole = not _tells_classes(values, labels), not (values % 1).any()
    if _are_dates(distinct, is_called_date=bool(_DATE_WORDS.intersection(words)), is_idle=is_idle):
        return A_DATE
    if not is_whole or len(distinct) < _MIN_ROWS:
        return None
    if (np.diff(values) > 0).all():
        return "a row number"
    gaps, repeats = np.diff(distinct), len(values) - len(distinct)
    is_unique = len(distinct) >= _MOSTLY * len(values)
    # Of n numbers drawn at random with a typical gap g, about n ln(2) / 2g repeat an earlier one.
    by_chance = 0.35 * len(values) / np.median(gaps)
    is_numbering = (gaps == 1).all() or by_chance >= _TELLING_REPEATS * (1 + repeats)
    is_id = is_called_id(name) or (is_unique and is_numbering)
    # On weaker signs, only a column that says nothing of the class is given up.
    has_fixed_width = distinct[0] >= 10**5 and len(f"{distinct[0]:.0f}") == len(
        f"{distinct[-1]:.0f}"
    )
    is_like_id = _LIKE_ID.fullmatch(" ".join(words)) or (is_unique and has_fixed_width)
    return AN_ID if is_id or (is_like_id and is_idle) else None


def _tells_classes(values: Array, labels: Array) -> bool:
    """Whether the classes explain much more of its variance than they would by chance."""
    codes = np.unique(labels, return_inverse=True)[1]
    centred = values - values.mean()
    explained = (np.bincount(codes, centred) ** 2 / np.bincount(codes)).sum()
    share = _MIN_EXPLAINED + 3 * codes.max() / len(values)
    return bool(explained > share * (centred**2).sum())


def is_called_id(name: str) -> bool:
    words = words_of(name)
    return bool(words) and bool({words[0], words[-1]} & _ID_WORDS)


def _are_dates(distinct: Array, *, is_called_date: bool, is_idle: bool) -> bool:
    """Such as 20240131, a spreadsheet's count of days, or a Unix time in any unit."""

    def lie_in(first: float, last: float) -> bool:
        return bool(first <= distinct[0] and distinct[-1] <= last)

    probes = distinct[:: max(1, len(distinct) // _PROBES)]
    if all(_COMPACT_DATE.fullmatch(f"{value:.0f}") and not value % 1 for value in probes):
        return True
    is_unix = any(lie_in(*(1000**power * end for end in _UNIX_SECONDS)) for power in range(4))
    return (is_unix and (is_called_date or is_idle)) or (is_called_date and lie_in(*_SHEET_DAYS))
