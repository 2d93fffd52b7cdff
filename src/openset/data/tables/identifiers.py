"""Columns that say which row it is, or when it was written, and not what it holds.

As features they give the class away in training, and make every later row look unknown.
"""

import re
from collections.abc import Sequence

import numpy as np

from openset.data.names import words_of
from openset.data.sample import Array

_ID_WORDS = {"id", "uid", "uuid", "guid"}
_NUMBERING_WORDS = {"no", "nr", "number", "index", "idx", "key", "code", "serial", "row", "unnamed"}
_DATE_WORDS = {"date", "datetime", "timestamp", "stamp", "created", "updated"}
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_CLOCK = r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)? ?(z|utc|[+-]\d\d:?\d\d)?"
_DATE = re.compile(
    rf"(\d{{4}}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d\d(\d\d)?|\d{{4}}-\d\d"
    rf"|\d\d?[-. ]+{_MONTH}[-., ]+\d\d+|{_MONTH}\.? \d\d?,? \d{{4}})([t ,]+{_CLOCK})?",
    re.IGNORECASE,
)
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?")
_UNIX_SECONDS = (9.4e8, 2.3e9)  # the years 2000 to 2042
_MIN_ROWS = 10
_PROBES = 50
_MOSTLY = 0.95
# Where a measurement would repeat this often by chance, numbers that never do are a numbering.
_TELLING_REPEATS = 7


def texts_identify(name: str, texts: Sequence[str]) -> str | None:
    """What the column is, if it is no feature."""
    probes = texts[:: max(1, len(texts) // _PROBES)]
    if 2 * sum(bool(_DATE.fullmatch(text[:60])) for text in probes) > len(probes):
        return "a date"
    return "an ID" if _is_called_id(name) and len(set(texts)) > _MIN_ROWS else None


def numbers_identify(name: str, values: Array) -> str | None:
    values, words = values[~np.isnan(values)], set(words_of(name))
    distinct = np.unique(values)
    if len(values) < _MIN_ROWS:
        return None
    if _are_dates(distinct) or (words & _DATE_WORDS and distinct[0] > 10_000):
        return "a date"
    if (values % 1).any():
        return None
    if (np.diff(values) > 0).all():
        return "a row number"
    if _is_called_id(name) and len(distinct) > _MIN_ROWS:
        return "an ID"
    if len(distinct) < _MOSTLY * len(values):
        return None
    gaps, repeats = np.diff(distinct), len(values) - len(distinct)
    # Of n numbers drawn at random with a typical gap g, about n ln(2) / 2g repeat an earlier one.
    by_chance = 0.35 * len(values) / np.median(gaps)
    is_numbering = (gaps == 1).all() or by_chance >= _TELLING_REPEATS * (1 + repeats)
    return "an ID" if is_numbering or words & _NUMBERING_WORDS else None


def _is_called_id(name: str) -> bool:
    words = words_of(name)
    return bool(words) and bool({words[0], words[-1]} & _ID_WORDS)


def _are_dates(distinct: Array) -> bool:
    """Such as 20240131, or Unix times in seconds or their thousandths."""
    probes = distinct[:: max(1, len(distinct) // _PROBES)]
    if all(_COMPACT_DATE.fullmatch(f"{value:.0f}") and not value % 1 for value in probes):
        return True
    first, last = _UNIX_SECONDS
    return any(first * 1000**p <= distinct[0] and distinct[-1] <= last * 1000**p for p in range(4))
