"""A table's rows as samples."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from openset.data.csv_files import TABLE_SUFFIXES
from openset.data.folders import files_below
from openset.data.sample import Array, Sample, digest_of_array
from openset.data.tables.columns import Column
from openset.data.tables.frames import Frame
from openset.data.tables.numbers import is_missing_text
from openset.errors import OpenSetError
from openset.runtime.files import PATH_TYPES
from openset.runtime.messages import counted, listing, log

GROUP_COLUMN = "group"


@dataclass(frozen=True, slots=True, eq=False)
class Row:
    frame: Frame
    number: int
    vector: Array | None = None  # once there are columns to encode it
    error: str | None = None
    cells: Sequence[Array] = ()  # the whole table's features before scaling, shared by its rows


def labelled_rows(frame: Frame, label: str) -> list[Sample]:
    """Samples that have a row number, a label and a group, and no values yet."""
    labels, group = frame.texts(frame.require([label])[0]), group_column(frame, label)
    groups = frame.texts(group) if group else [""] * len(frame)
    groups = ["" if is_missing_text(name) else name for name in groups]
    if doubtful := {name for name in set(labels) if name and is_missing_text(name)}:
        names = listing(sorted(doubtful))
        log.warning("Taking %s as a class; a missing label is an empty cell.", names)
    if blank := [
        frame.where(row).rpartition(", ")[2] for row, name in enumerate(labels) if not name
    ]:
        log.warning("Left out %s without a label: %s.", counted(len(blank), "row"), listing(blank))
    return [Sample(i, Row(frame, i), name, groups[i]) for i, name in enumerate(labels) if name]


def group_column(frame: Frame, label: str) -> str | None:
    column = frame.find(GROUP_COLUMN)
    return None if column == frame.find(label) else column


def read_rows(frame: Frame, columns: Sequence[Column]) -> list[Row]:
    """Columns are matched by name. Those of a bare array are taken in the model's order."""
    names = [column.name for column in columns]
    if frame.positional:
        features = [name for name in frame.columns if name[:1] == "X" and name[1:].isdecimal()]
        if len(features) != len(names):
            takes = f"the model takes {len(names)}: {listing(names)}"
            raise OpenSetError(f"the array has {len(features)} columns; {takes}")
        renamed = {name: frame.columns[old] for name, old in zip(names, features, strict=True)}
        frame = replace(frame, columns=renamed)
    frame.require(names)

    errors: dict[int, str] = {}
    values = [column.read(frame, errors) for column in columns]
    with np.errstate(over="ignore"):
        encoded = [column.encode(cells) for column, cells in zip(columns, values, strict=True)]
        vectors = np.hstack(encoded).astype(np.float32)
    gaps = [v == "" if c.categories else np.isnan(v) for c, v in zip(columns, values, strict=True)]
    blank = np.all(gaps, axis=0)
    errors = {int(row): "every feature is missing" for row in np.flatnonzero(blank)} | errors
    return [Row(frame, row, vector, errors.get(row), values) for row, vector in enumerate(vectors)]


def with_values(samples: Sequence[Sample], columns: Sequence[Column]) -> list[Sample]:
    """The samples of `labelled_rows`, encoded by these columns."""
    rows = read_rows(samples[0].source.frame, columns) if samples else []
    return [replace(sample, source=rows[sample.source.number]) for sample in samples]


def row_digest(sample: Sample) -> int:
    """Of the features as the model reads them, and the label."""
    label = hashlib.sha256(sample.label.casefold().encode("utf-8", "replace")).digest()
    return digest_of_array(np.frombuffer(sample.source.vector.tobytes() + label, np.uint8))


def tables_among(inputs: Any) -> list[Any]:
    """One table, or paths of tables and of folders that hold them."""
    are_paths = isinstance(inputs, list | tuple) and all(isinstance(i, PATH_TYPES) for i in inputs)
    tables = []
    for given in inputs if are_paths else [inputs]:
        if isinstance(given, PATH_TYPES) and Path(given).is_dir():
            tables += [f for f in files_below(Path(given)) if f.suffix.lower() in TABLE_SUFFIXES]
        else:
            tables.append(given)
    return tables
