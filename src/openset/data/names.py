"""Class names: their order, and when two spellings mean one class."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from openset.runtime.messages import listing, log

CATCH_ALL = "unknown"
MISSING_TEXT = {"", "na", "n/a", "#n/a", "nan", "null"}  # in any letter case
_WHOLE_DECIMAL = re.compile(r"(-?\d+)[.,]00?")  # three zeros could be thousands
_MAX_DIGITS = 18
_NUMBER = re.compile(f"([0-9]{{1,{_MAX_DIGITS}}})")
_AS_ZEROS = str.maketrans("123456789", "0" * 9)
_TRUTHS = {"true": "1", "false": "0"}


def as_text(value: Any) -> str:
    """A cell or a label of any type as text. A missing value is "", and 1.0 is `1`."""
    if isinstance(value, str):
        return str(value)
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, float):
        return "" if value != value else str(int(value)) if value.is_integer() else repr(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list) and len(value) < 2:
        return as_text(value[0]) if value else ""
    return "" if value is None or str(value) in ("<NA>", "NaT") else str(value)


def clean(name: str) -> str:
    """Normalises spaces, and accents, which macOS and Linux store differently."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def folded(name: str) -> str:
    return clean(name).casefold()


def as_whole(name: str) -> str:
    """Turns `1.0`, as a spreadsheet or a data frame may save a whole number, into `1`."""
    return match[1] if (match := _WHOLE_DECIMAL.fullmatch(name)) else name


def words_of(name: str) -> list[str]:
    """`TrainSet_2` is train, set and 2."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+", name)]


def is_negative(name: str, catch_all: str | None) -> bool:
    return folded(name) in (CATCH_ALL, folded(catch_all or CATCH_ALL))


def natural_order(name: str) -> str:
    """A sort key that puts `2` before `10`. It is text, which compares far faster than a tuple."""
    parts = _NUMBER.split(folded(name))
    for place in range(1, len(parts), 2):
        parts[place] = "\0" + parts[place].zfill(_MAX_DIGITS)
    return "".join(parts) + "\0\0" + name


def in_order(names: Iterable[str]) -> list[str]:
    ordered = sorted(set(names))
    # Names that differ only in their digits, such as a camera's, are in order already.
    shapes = "\0".join(ordered).translate(_AS_ZEROS).split("\0")
    return ordered if len(set(shapes)) == 1 else sorted(ordered, key=natural_order)


def match_classes(
    names: Iterable[str], classes: Sequence[str], *, distinct: Collection[str] = ()
) -> dict[str, int]:
    """The index in `classes` of each name that has one.

    An exact match wins. Otherwise letter case is ignored, and `1.0` and `True` are `1`, except for
    the `distinct` names, which are known to be classes of their own (`a` beside `A`).
    """
    exact = {name: index for index, name in enumerate(classes)}
    by_folded: dict[str, list[str]] = {}
    for name in classes:
        by_folded.setdefault(meaning_of(name), []).append(name)

    matches = {}
    for name in in_order(names):
        candidates = [] if clean(name) in distinct else by_folded.get(meaning_of(name), [])
        if clean(name) in exact:
            matches[name] = exact[clean(name)]
        elif len(candidates) == 1:
            log.warning("Taking %r as the class %r.", name, candidates[0])
            matches[name] = exact[candidates[0]]
        elif candidates:
            log.warning("%r could be any of %s, so it matches none.", name, listing(candidates))
    return matches


def meaning_of(name: str) -> str:
    """The same for all spellings of one class."""
    return _TRUTHS.get(folded(name), as_whole(folded(name)))


def warn_of_case_twins(classes: Iterable[str]) -> None:
    first_spelling: dict[str, str] = {}
    pairs = [(first_spelling.setdefault(folded(name), name), name) for name in classes]
    twins = [f"{first!r} and {name!r}" for first, name in pairs if first != name]
    if twins:
        log.warning("These differ only in case and stay separate classes: %s.", listing(twins))
