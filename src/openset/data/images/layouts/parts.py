"""Recognises the names of the parts of a data set, such as `Training`, `seg_test` or `valSet`."""

import re
from collections.abc import Iterable
from typing import Literal

from openset.data.labels import means_no_label
from openset.data.names import words_of

PartName = Literal["training", "test", "validation", "unlabelled"]

_SPELLINGS: dict[PartName, str] = {
    "training": "train|training|trainval",
    "test": "test|tests|testing",
    "validation": "val|valid|validate|validation|dev|eval|evaluation|holdout",
    "unlabelled": "pred|predict|predictions?|inference",
}
_FILLER = (
    r"\d+|v|sets?|data|datasets?|splits?|dir|folder|samples?|files|raw|all|jpe?gs?|pngs?"
    "|images?|imgs?|photos|pictures|pics|labels?|annotations?|metadata"
)


def parse_part_name(name: str) -> tuple[PartName, tuple[str, ...]] | None:
    """The part that a name mentions, and the name's other words, without fillers such as `set`."""
    if means_no_label(name):
        return "unlabelled", ()
    words = [word for word in words_of(name) if not re.fullmatch(_FILLER, word)]
    for part, spellings in _SPELLINGS.items():
        for place, word in enumerate(words):
            if re.fullmatch(f"({spellings})({_FILLER})?", word):
                return part, (*words[:place], *words[place + 1 :])
    return None


def parts_among(names: Iterable[str]) -> dict[str, PartName]:
    """The part of each name that has one. `test_tube` has one only beside a `train_tube`."""
    named = {name: found for name in names if (found := parse_part_name(name))}
    return {
        name: part
        for name, (part, rest) in named.items()
        if not rest or any(other != part and same == rest for other, same in named.values())
    }


def is_generic(name: str) -> bool:
    """Whether a folder's name says nothing of a class, as `images` and `test_data` do."""
    words = words_of(name)
    if all(word.isdecimal() for word in words):
        return False
    return all(re.fullmatch(_FILLER, word) for word in words) or bool(parts_among([name]))


def part_in(name: str) -> PartName | None:
    return named[0] if (named := parse_part_name(name)) else None
