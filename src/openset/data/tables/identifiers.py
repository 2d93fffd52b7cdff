"""Recognises columns of IDs and dates, which say nothing about what a row measures.

As features they would give the class away in training, and make every later row look unknown.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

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
_SAMPLED_CELLS = 50


@dataclass(frozen=True)
class IdentifierRules:
    """When a column is an ID. These are judgements, and no data set chose them."""

    min_rows: int = 10
    min_unique: float = 0.95  # the share of the values that differ
    min_explained: float = 0.1  # of the variance, by the classes, for a column to be informative
    # Numbers that never repeat are a numbering, if a measurement would repeat this often by chance.
    min_expected_repeats: int = 7


_RULES = IdentifierRules()


def identifier_in_texts(name: str, texts: Sequence[str], *, are_numbers: bool) -> str | None:
    """`AN_ID` or `A_DATE`, or None if the column may be a feature."""
    probes = texts[:: max(1, len(texts) // _SAMPLED_CELLS)]
    if 2 * sum(bool(_DATE.fullmatch(text[:60])) for text in probes) > len(probes):
        return A_DATE
    is_id = not are_numbers and is_called_id(name) and len(set(texts)) > _RULES.min_rows
    return AN_ID if is_id else None


def identifier_in_numbers(name: str, values: Array, labels: Array) -> str | None:
    """The kind of identifier, or None. `labels` are the classes of the values."""
    labels, values = labels[~np.isnan(values)], values[~np.isnan(values)]
    distinct, words = np.unique(values), words_of(name)
    if len(values) < _RULES.min_rows:
        return None
    is_noise, is_whole = not _predicts_class(values, labels), not (values % 1).any()
    if _are_dates(distinct, words, is_noise=is_noise):
        return A_DATE
    if not is_whole or len(distinct) < _RULES.min_rows:
        return None
    if (np.diff(values) > 0).all():
        return "a row number"
    gaps, repeats = np.diff(distinct), len(values) - len(distinct)
    is_unique = len(distinct) >= _RULES.min_unique * len(values)
    # Of n numbers drawn at random with a typical gap g, about n ln(2) / 2g repeat an earlier one.
    by_chance = 0.35 * len(values) / np.median(gaps)
    is_numbering = (gaps == 1).all() or by_chance >= _RULES.min_expected_repeats * (1 + repeats)
    is_id = is_called_id(name) or (is_unique and is_numbering)
    # On weaker signs, only a column that says nothing of the class is given up.
    first, last = (f"{value:.0f}" for value in distinct[[0, -1]])
    has_fixed_width = distinct[0] >= 10**5 and len(first) == len(last)
    is_like_id = _LIKE_ID.fullmatch(" ".join(words)) or (is_unique and has_fixed_width)
    return AN_ID if is_id or (is_like_id and is_noise) else None


def _predicts_class(values: Array, labels: Array) -> bool:
    """Whether the classes explain much more of the variance than they would by chance."""
    codes = np.unique(labels, return_inverse=True)[1]
    centred = values - values.mean()
    explained = (np.bincount(codes, centred) ** 2 / np.bincount(codes)).sum()
    share = _RULES.min_explained + 3 * codes.max() / len(values)
    return bool(explained > share * (centred**2).sum())


def is_called_id(name: str) -> bool:
    words = words_of(name)
    return bool(words) and bool({words[0], words[-1]} & _ID_WORDS)


def _are_dates(distinct: Array, words: list[str], *, is_noise: bool) -> bool:
    """Whether the numbers are like 20240131, a spreadsheet's days, or Unix times in any unit."""

    def lie_in(first: float, last: float) -> bool:
        return bool(first <= distinct[0] and distinct[-1] <= last)

    probes = distinct[:: max(1, len(distinct) // _SAMPLED_CELLS)]
    if all(_COMPACT_DATE.fullmatch(f"{value:.0f}") and not value % 1 for value in probes):
        return True
    is_called_date = not _DATE_WORDS.isdisjoint(words)
    is_unix = any(lie_in(*(1000**power * end for end in _UNIX_SECONDS)) for power in range(4))
    return (is_unix and (is_called_date or is_noise)) or (is_called_date and lie_in(*_SHEET_DAYS))
