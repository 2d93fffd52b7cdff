"""Parses numbers with a decimal point or a decimal comma, and refuses ambiguous ones."""

import math
import re
from collections.abc import Iterable

from openset.data.names import MISSING_TEXT
from openset.runtime.messages import shortened

_MISSING_NUMBER = MISSING_TEXT | {"none", "-", "?", "."}
TRUTHS = dict.fromkeys(("1", "true", "t", "yes", "y", "wahr", "vrai"), 1.0)
TRUTHS |= dict.fromkeys(("0", "false", "f", "no", "n", "falsch", "faux"), 0.0)
_MAX_LENGTH = 400  # no number is longer, and the patterns below would take minutes on a long cell
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_DIGITS_AND_MARKS = re.compile(r"[+-]?[\d., ']*\d[.,]?([eE][+-]?\d+)?")
_WITH_UNIT = re.compile(r"\W{0,3}\d[\d., ']*(\W{0,2}|\s[^\W\d]{1,3})")


def is_missing_number(cell: str) -> bool:
    return cell.casefold() in _MISSING_NUMBER


def is_missing_text(cell: str) -> bool:
    """Unlike in a column of numbers, `None` and `-` are ordinary categories here."""
    return cell.casefold() in MISSING_TEXT


def looks_numeric(cell: str) -> bool:
    """True also for `12%` and `3 kg`, so that such a column is refused and not read as texts."""
    cell = cell[:_MAX_LENGTH]
    return bool(_DIGITS_AND_MARKS.fullmatch(cell) or _WITH_UNIT.fullmatch(cell))


def decimal_mark(cells: Iterable[str], delimiter: str) -> str | None:
    """The decimal mark of the first cell that can be read in only one way.

    Without such a cell the result is None, with which `3.750` has a decimal point and `3,750` is
    refused. Between semicolons either mark could be decimal, so the result is `?`, which refuses
    both.
    """
    for cell in cells:
        if len(cell) > _MAX_LENGTH or not ("." in cell or "," in cell):
            continue
        if _DIGITS_AND_MARKS.fullmatch(cell) and not _COULD_BE_THOUSANDS.fullmatch(cell):
            marks = [character for character in cell if character in ".,"]
            if marks and marks.count(marks[-1]) == 1:
                return marks[-1]
    return "?" if delimiter == ";" else None


def parse_number(cell: str, mark: str | None) -> float:
    """NaN for a missing value. Raises a ValueError that says what is wrong."""
    if is_missing_number(cell):
        return math.nan
    if len(cell) > _MAX_LENGTH:
        raise ValueError(f"{shortened(cell)} is not a number")
    if len(cell) > 1 and cell.casefold() in TRUTHS:
        return TRUTHS[cell.casefold()]
    text = cell.replace("\N{MINUS SIGN}", "-")
    if _COULD_BE_THOUSANDS.fullmatch(text) and (mark == "?" or (mark is None and "," in text)):
        raise ValueError(
            f"{cell!r} could have a decimal or a thousands separator; remove thousands separators"
        )
    whole, separator, fraction = text.partition("," if mark == "," else ".")
    if re.fullmatch(r"[+-]?[1-9]\d{0,2}([.,'\s]\d{3})+", whole):
        whole = re.sub(r"[.,'\s]", "", whole)
    text = whole + "." * len(separator) + fraction
    if not _PLAIN.fullmatch(text) or (mark == "," and "." in whole) or math.isinf(float(text)):
        kind = "comma" if mark == "," else "point"
        style = f" with a decimal {kind}" if _DIGITS_AND_MARKS.fullmatch(cell) else ""
        raise ValueError(f"{cell!r} is not a number{style}")
    return float(text)
