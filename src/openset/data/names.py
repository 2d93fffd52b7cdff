"""Class names: their order, and when two spellings mean one class."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from openset.runtime.messages import listing, log

CATCH_ALL = "unknown"


def clean(name: str) -> str:
    """One spelling of accents, which macOS and Linux store differently, and of spaces."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def folded(name: str) -> str:
    return clean(name).casefold()


def is_negative(name: str, catch_all: str | None) -> bool:
    return folded(name) in (CATCH_ALL, folded(catch_all or CATCH_ALL))


def natural_order(name: str) -> tuple[list[tuple[str, int]], str]:
    """A sort key that puts `2` before `10`."""
    parts = re.findall(r"([^0-9]*)([0-9]{0,18})", folded(name))
    return [(text, int(digits or -1)) for text, digits in parts], name


def in_order(names: Iterable[str]) -> list[str]:
    return sorted(set(names), key=natural_order)


def match_classes(
    names: Iterable[str], classes: Sequence[str], *, distinct: Collection[str] = ()
) -> dict[str, int]:
    """The index in `classes` of each name that has one.

    An exact match wins. Otherwise letter case is ignored, except for the `distinct` names, which
    are known to be classes of their own (`a` beside `A`).
    """
    exact = {name: index for index, name in enumerate(classes)}
    by_folded: dict[str, list[str]] = {}
    for name in classes:
        by_folded.setdefault(folded(name), []).append(name)

    matches = {}
    for name in in_order(names):
        candidates = [] if clean(name) in distinct else by_folded.get(folded(name), [])
        if clean(name) in exact:
            matches[name] = exact[clean(name)]
        elif len(candidates) == 1:
            log.warning("Taking %r as the class %r.", name, candidates[0])
            matches[name] = exact[candidates[0]]
        elif candidates:
            log.warning("%r could be any of %s, so it matches none.", name, listing(candidates))
    return matches


def warn_of_case_twins(classes: Iterable[str]) -> None:
    first_spelling: dict[str, str] = {}
    pairs = [(first_spelling.setdefault(folded(name), name), name) for name in classes]
    twins = [f"{first!r} and {name!r}" for first, name in pairs if first != name]
    if twins:
        log.warning("These differ only in case and stay separate classes: %s.", listing(twins))
