"""The lists of known classes that `compare` runs through."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from openset.config import Config
from openset.data.frames import read_frame
from openset.data.records import labelled_rows
from openset.data.sources import read_samples
from openset.errors import OpenSetError
from openset.files import PATH_TYPES, StrPath
from openset.settings import read_yaml
from openset.training.classes import class_names, find_classes

Splits = int | StrPath | Sequence[Sequence[str]]


def class_splits(data: Any, config: Config, splits: Splits) -> list[list[str]]:
    """Seeded splits leave out `hold_out` classes, or a third. `known` is a single split."""
    if config.label:
        samples = labelled_rows(read_frame(data, [config.label], config.label), config.label)
    else:
        samples = read_samples(data, "train", config.data_root)
    names, _ = class_names(samples, config)
    if not isinstance(splits, int):
        given = read_yaml(Path(splits)) if isinstance(splits, PATH_TYPES) else splits
        if not (
            _is_list_of(given, list, tuple) and all(_is_list_of(known, str) for known in given)
        ):
            raise OpenSetError('splits are lists of known classes, as in [["a", "b"], ["a", "c"]]')
        return [find_classes(known, names, "splits") for known in given]
    if config.known:
        return [find_classes(config.known, names, "known")]

    held_out = config.hold_out or max(1, len(names) // 3)
    if splits < 1 or held_out >= len(names):
        raise OpenSetError(
            f"cannot make {splits} splits that hold out {held_out} of {len(names)} classes"
        )
    # Successive splits hold out different classes, for as long as there are any.
    rng, lists, waiting = np.random.default_rng(config.seed), [], np.empty(0, dtype=int)
    for _ in range(splits):
        if len(waiting) < held_out:
            waiting = rng.permutation(len(names))
        out, waiting = waiting[:held_out], waiting[held_out:]
        lists.append([name for index, name in enumerate(names) if index not in out])
    return lists


def _is_list_of(value: object, *kinds: type) -> bool:
    return (
        isinstance(value, list | tuple) and bool(value) and all(isinstance(v, kinds) for v in value)
    )
