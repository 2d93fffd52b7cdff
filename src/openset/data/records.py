"""A table's rows as samples."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from openset.data.columns import Column
from openset.data.folders import files_below, subfolders
from openset.data.frames import FRAME_SUFFIXES, Frame, as_text, read_frame
from openset.data.images import digest_of_array
from openset.data.names import clean
from openset.data.numbers import is_missing_text
from openset.data.sample import Record, Sample
from openset.errors import OpenSetError
from openset.files import PATH_TYPES
from openset.messages import counted, listing, log

GROUP_COLUMN = "group"


def labelled_rows(frame: Frame, label: str) -> list[Sample]:
    """Samples that have a row number, a label and a group, and no source yet."""
    labels, group = frame.texts(frame.require([label])[0]), group_column(frame, label)
    groups = (
        ["" if is_missing_text(name) else name for name in frame.texts(group)]
        if group
        else [""] * len(frame)
    )
    if doubtful := {name for name in set(labels) if name and is_missing_text(name)}:
        log.warning(
            "Taking %s as a class; a missing label is an empty cell.", listing(sorted(doubtful))
        )
    if blank := [
        frame.where(row).rpartition(", ")[2] for row, name in enumerate(labels) if not name
    ]:
        log.warning("Left out %s without a label: %s.", counted(len(blank), "row"), listing(blank))
    return [Sample(row, Record(), name, groups[row]) for row, name in enumerate(labels) if name]


def group_column(frame: Frame, label: str) -> str | None:
    column = frame.find(GROUP_COLUMN)
    return None if column == frame.find(label) else column


def read_records(frame: Frame, columns: Sequence[Column]) -> list[Record]:
    """Columns are matched by name. Those of a bare array are taken in the model's order."""
    names = [column.name for column in columns]
    if frame.positional:
        features = [name for name in frame.columns if name[:1] == "X" and name[1:].isdecimal()]
        if len(features) != len(names):
            raise OpenSetError(
                f"the array has {len(features)} columns; "
                f"the model takes {len(names)}: {listing(names)}"
            )
        frame = replace(
            frame, columns={n: frame.columns[f] for n, f in zip(names, features, strict=True)}
        )
    frame.require(names)

    errors: dict[int, str] = {}
    values = [column.read(frame, errors) for column in columns]
    with np.errstate(over="ignore"):
        vectors = np.hstack([c.encode(v) for c, v in zip(columns, values, strict=True)]).astype(
            np.float32
        )
    blank = np.all(
        [v == "" if c.categories else np.isnan(v) for c, v in zip(columns, values, strict=True)],
        axis=0,
    )
    errors = {int(row): "every feature is missing" for row in np.flatnonzero(blank)} | errors
    return [Record(vector, errors.get(row), values, row) for row, vector in enumerate(vectors)]


def record_digest(sample: Sample) -> int:
    """Of the features as the model reads them, and the label."""
    assert isinstance(sample.source, Record)
    label = np.frombuffer(
        hashlib.sha256(sample.label.casefold().encode("utf-8", "replace")).digest(), np.uint8
    )
    return digest_of_array(np.concatenate([sample.source.vector.view(np.uint8), label]))


def table_samples(data: Any, columns: Sequence[Column], label: str) -> list[Sample]:
    """The labelled rows of a table, or of the tables in a folder of class folders."""
    if isinstance(data, PATH_TYPES) and Path(data).is_dir():
        return [
            replace(sample, label=clean(folder.name))
            for folder in subfolders(Path(data))
            for sample in table_inputs(folder, columns)
        ]
    frame = read_frame(data, [label, *(column.name for column in columns)], label)
    records = read_records(frame, columns)
    return [
        replace(sample, source=records[int(sample.name)]) for sample in labelled_rows(frame, label)
    ]


def table_inputs(inputs: Any, columns: Sequence[Column]) -> Iterator[Sample]:
    """A row is named by its number and, among several files, by its file too."""
    are_paths = isinstance(inputs, list | tuple) and all(
        isinstance(one, PATH_TYPES) for one in inputs
    )
    tables = []
    for given in inputs if are_paths else [inputs]:
        is_folder = isinstance(given, PATH_TYPES) and Path(given).is_dir()
        tables += (
            [f for f in files_below(Path(given)) if f.suffix.lower() in FRAME_SUFFIXES]
            if is_folder
            else [given]
        )
    for table in tables:
        records = read_records(read_frame(table, [column.name for column in columns]), columns)
        yield from (Sample(f"{table}:{r.row}" if len(tables) > 1 else r.row, r) for r in records)


def cells_of(sample: Sample) -> list[str]:
    """The row's features, as they were before scaling."""
    assert isinstance(sample.source, Record)
    return [as_text(values.item(sample.source.row)) for values in sample.source.columns]
