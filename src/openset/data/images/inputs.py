"""Turns what `predict` is given into a stream of samples."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from openset.data import named_sets
from openset.data.csv_files import CSV_SUFFIXES
from openset.data.folders import files_below
from openset.data.images.sources import read_manifest
from openset.data.sample import Sample
from openset.errors import OpenSetError
from openset.runtime.files import PATH_TYPES


def iterate_inputs(inputs: Any, data_root: Path) -> Iterator[Sample]:
    """Paths, folders, CSVs, named sets, PIL images, arrays or tensors: one, or any number."""
    is_batch = _is_array(inputs) and (inputs.ndim == 4 or _is_grey_batch(inputs.shape))
    if not is_batch and (isinstance(inputs, (*PATH_TYPES, Image.Image)) or _is_array(inputs)):
        inputs = [inputs]
    if not isinstance(inputs, Iterable):
        raise _not_an_input(inputs)
    for row, given in enumerate(inputs):
        if named_sets.is_named_set(given):
            yield from named_sets.read_named_set(given, data_root, test=True)
        elif isinstance(given, PATH_TYPES):
            yield from _samples_at(given)
        elif isinstance(given, Image.Image):
            yield Sample(row, given)
        elif _is_array(given):
            yield Sample(row, _as_array(given))
        else:
            raise _not_an_input(given)


def _samples_at(given: Any) -> Iterator[Sample]:
    path = Path(given)
    if path.is_dir():
        yield from (Sample(str(file), file) for file in files_below(path))
    elif path.suffix.lower() in CSV_SUFFIXES and path.is_file():
        yield from read_manifest(path, labelled=False)
    else:
        yield Sample(str(given), path)


def _is_array(value: Any) -> bool:
    return hasattr(value, "ndim") and hasattr(value, "shape")


def _is_grey_batch(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and min(shape[0], shape[2]) > 4


def _as_array(value: Any) -> Any:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
    return np.asarray(value)


def _not_an_input(value: Any) -> OpenSetError:
    kind = type(value).__name__
    return OpenSetError(f"an input is a path, a PIL image, an array or a tensor, not {kind}")
