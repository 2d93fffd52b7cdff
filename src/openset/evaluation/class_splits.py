"""The lists of known classes that `compare` runs through."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from openset.backbones.encoders import encoder_kind
from openset.config.merging import read_yaml
from openset.config.schema import Config
from openset.data.names import as_text
from openset.data.splits import rotating_splits
from openset.errors import OpenSetError
from openset.planning.classes import class_names, find_classes
from openset.runtime.files import PATH_TYPES, StrPath

Splits = int | StrPath | Sequence[Sequence[str]]


def class_splits(data: Any, config: Config, splits: Splits) -> list[list[str]]:
    """Seeded splits leave out `hold_out` classes, or a third. `known` is a single split."""
    samples = encoder_kind(config).modality_kind.read_for_training(data, config)
    names, _ = class_names(samples, config)
    if not isinstance(splits, int):
        given = read_yaml(Path(splits)) if isinstance(splits, PATH_TYPES) else _as_lists(splits)
        if not (
            _is_list_of(given, list, tuple) and all(_is_list_of(known, str) for known in given)
        ):
            raise OpenSetError('splits are lists of known classes, as in [["a", "b"], ["a", "c"]]')
        return [find_classes(known, names, "splits") for known in given]
    if config.known:
        return [find_classes(config.known, names, "known")]

    n_unknown = config.hold_out or max(1, len(names) // 3)
    if splits < 1 or n_unknown >= len(names):
        raise OpenSetError(f"no {splits} splits can hold out {n_unknown} of {len(names)} classes")
    drawn = rotating_splits(len(names), n_unknown, splits, np.random.default_rng(config.seed))
    return [[names[index] for index in known] for known in drawn]


def _as_lists(splits: Any) -> Any:
    """Also from NumPy's arrays, and with classes that are numbers."""
    try:
        return [k if isinstance(k, str) else [as_text(name) for name in k] for k in splits]
    except TypeError:
        return splits


def _is_list_of(value: Any, *kinds: type) -> bool:
    is_list = isinstance(value, list | tuple) and bool(value)
    return is_list and all(isinstance(item, kinds) for item in value)
