"""Which classes are known, and which unknown, in each split of a comparison."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from openset.config.merging import read_yaml
from openset.config.schema import Config
from openset.data.names import as_text
from openset.data.splits import rotating_splits
from openset.errors import OpenSetError
from openset.planning.classes import find_classes
from openset.runtime.files import PATH_TYPES, StrPath

Splits = int | StrPath | Sequence[Sequence[str] | Mapping[str, Sequence[str]]]
_USUAL_SPLITS = 3


class ClassSplit(NamedTuple):
    known: list[str]
    unknown: list[str] | None = None  # None for all the others


def class_splits(
    names: list[str], config: Config, splits: Splits | None, *, has_other_sets: bool = False
) -> list[ClassSplit]:
    """`names` are the data's classes. Seeded splits leave out `hold_out` of them, or a third.

    `known` is a single split. So are all the classes, where other data sets give the unknowns.
    """
    if not isinstance(splits, int | None):
        given = read_yaml(Path(splits)) if isinstance(splits, PATH_TYPES) else splits
        listed = [_split(one) for one in _items(given)]
        for unknown in (s.unknown for s in listed if s.unknown and not has_other_sets):
            find_classes(unknown, names, "splits, without --unknowns DATA")
        return [one._replace(known=find_classes(one.known, names, "splits")) for one in listed]
    if config.known or (has_other_sets and splits is None and not config.hold_out):
        return [ClassSplit(find_classes(config.known or names, names, "known"))]

    count = _USUAL_SPLITS if splits is None else splits
    n_unknown = config.hold_out or max(1, len(names) // 3)
    if count < 1 or n_unknown >= len(names):
        raise OpenSetError(f"no {count} splits can hold out {n_unknown} of {len(names)} classes")
    drawn = rotating_splits(len(names), n_unknown, count, np.random.default_rng(config.seed))
    return [ClassSplit([names[index] for index in known]) for known in drawn]


def _split(given: Any) -> ClassSplit:
    if not isinstance(given, Mapping):
        return ClassSplit(_names(given))
    if given.keys() != {*ClassSplit._fields}:
        raise _malformed()
    return ClassSplit(_names(given["known"]), _names(given["unknown"]))


def _names(given: Any) -> list[str]:
    """Also from NumPy's arrays, and with classes that are numbers."""
    if any(isinstance(name, list | tuple | Mapping) for name in _items(given)):
        raise _malformed()
    return [as_text(name) for name in given]


def _items(given: Any) -> list[Any]:
    if isinstance(given, str | Mapping) or not hasattr(given, "__len__") or not len(given):
        raise _malformed()
    return list(given)


def _malformed() -> OpenSetError:
    return OpenSetError(
        'splits are lists of known classes, as in [["a", "b"], ["a", "c"]], or name both kinds, '
        'as in [{"known": ["a", "b"], "unknown": ["d"]}]'
    )
