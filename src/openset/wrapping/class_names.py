"""The name of each of a classifier's outputs: from its own files, the user's list, or DATA."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from openset.config.merging import read_yaml
from openset.data.names import CATCH_ALL, as_text, clean, folded
from openset.data.sheets import text_of
from openset.errors import OpenSetError
from openset.runtime.files import PATH_TYPES
from openset.runtime.messages import counted

_KEYS = (
    "id2label",
    "idx_to_class",
    "class_to_idx",
    "class_names",
    "label_names",
    "classes",
    "labels",
)
_HOLDERS = "hyper_parameters", "_hparams", "pretrained_cfg", "meta", "config"
_PLACEHOLDER = re.compile(r"LABEL_\d+")  # what transformers calls a class that has no name
_BY_LINES = (".txt", ".names", ".csv", "")


def names_in(record: Mapping[Any, Any]) -> list[str] | None:
    """From a checkpoint, a config or a module's attributes."""
    places = [record, *(record[key] for key in _HOLDERS if isinstance(record.get(key), Mapping))]
    found = (_in_order(place.get(key)) for place in places for key in _KEYS)
    return next((names for names in found if names and not _PLACEHOLDER.fullmatch(names[0])), None)


def imagenet_names(module: Any) -> list[str] | None:
    """timm's own weights record no names. Other people's have no origin, whatever their size."""
    from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset

    is_timms = str(module.pretrained_cfg.get("hf_hub_id")).startswith("timm/")
    subset = infer_imagenet_subset(module) if is_timms else None
    return list(ImageNetInfo(subset).label_descriptions()) if subset else None


def read_names(given: Any) -> list[str]:
    """A file with a name on each line, or a list or a mapping, also as JSON or YAML."""
    if isinstance(given, PATH_TYPES):
        if not (path := Path(given)).is_file():
            raise OpenSetError(f"there is no file of classes {path}")
        if path.suffix.lower() in _BY_LINES:
            return _from_lines(path)
        listed = read_yaml(path)
    else:
        listed = given.tolist() if hasattr(given, "tolist") else given
    if names := (isinstance(listed, Mapping) and names_in(listed)) or _in_order(listed):
        return names
    raise OpenSetError(
        "the classes are a list of names in the order of the outputs, or a mapping between the "
        "names and the numbers from 0"
    )


def checked_names(names: Sequence[str], n_outputs: int) -> list[str]:
    if len(names) != n_outputs:
        raise OpenSetError(
            f"the classifier has {counted(n_outputs, 'output')}, and there are "
            f"{counted(len(names), 'class name')}; list one for each output, with --classes FILE"
        )
    if reserved := [name for name in names if folded(name) in (CATCH_ALL, "")]:
        raise OpenSetError(
            f"a known class cannot be called {reserved[0]!r}; give it another name with --classes"
        )
    return [clean(name) for name in names]


def _from_lines(path: Path) -> list[str]:
    lines = [line.strip() for line in text_of(path, None).splitlines() if line.strip()]
    # Teachable Machine and others put each output's number first.
    numbered = [re.fullmatch(rf"{number}[\s,:]+(.+)", line) for number, line in enumerate(lines)]
    return [match[1] for match in numbered if match] if all(numbered) else lines


def _in_order(listed: Any) -> list[str] | None:
    if isinstance(listed, list | tuple):
        is_flat = not any(isinstance(name, list | tuple | Mapping) for name in listed)
        return [as_text(name) for name in listed] if is_flat else None
    if not isinstance(listed, Mapping):
        return None
    pairs = [(as_text(key), as_text(value)) for key, value in listed.items()]
    numbers = [str(number) for number in range(len(pairs))]
    readings = [
        [name_of[number] for number in numbers]
        for name_of in (dict(pairs), {number: name for name, number in pairs})
        if name_of.keys() == {*numbers}
    ]
    # Where the names are numbers too, Python's types tell which side is which.
    are_indices = not any(isinstance(value, str) for value in listed.values())
    return readings[-are_indices] if readings else None
