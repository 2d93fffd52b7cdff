"""Turns a table's rows into samples, and encodes them by a model's columns."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from openset.data.archives import locate
from openset.data.folders import files_below
from openset.data.names import folded
from openset.data.sample import Array, Checked, Sample
from openset.data.sheets import TABLE_SUFFIXES
from openset.data.tables.columns import Column
from openset.data.tables.frames import Frame
from openset.data.tables.groups import group_names
from openset.data.tables.missing_values import MissingValues
from openset.data.tables.numbers import is_missing_text
from openset.data.tables.row_hashes import are_distinctive, context_digests
from openset.errors import OpenSetError
from openset.runtime.files import PATH_TYPES
from openset.runtime.messages import counted, listing, log

_TOTAL = re.compile(r"(.* |sub)?total(s|e|es)?(\W.*)?|(sum|summe|gesamt|average|avg):?")
_FOOT = re.compile(r"(all|overall|mean|median|count):?")
_FOOTER_ROWS = 4


@dataclass(frozen=True, slots=True, eq=False)
class Row:
    frame: Frame
    number: int
    vector: Array | None = None  # for the encoder, once there are columns to encode it
    error: str | None = None
    cells: Sequence[Array] = ()  # the whole table's features before scaling, shared by its rows
    is_distinctive: bool = True
    company: Sequence[int] = ()  # as `context_digests` gives them, once the row has a label
    hashed: Array | None = None  # what the hashes are made from, once the row has a label


def without_summaries(frame: Frame, label: str) -> Frame:
    """Drops a spreadsheet's rows of totals, which a label or a cell near the end reveals."""
    labels = frame.texts(label)
    sizes = Counter(labels)
    totals = {name for name in sizes if _TOTAL.fullmatch(folded(name))}
    # Each class and the whole table have one total. More rows are a class, such as "total loss".
    rows = {row for row, name in enumerate(labels) if name in totals and sizes[name] <= len(sizes)}
    for row in range(len(frame))[-_FOOTER_ROWS:]:
        if sizes[labels[row]] == 1 or not labels[row]:
            texts = [folded(v[row]) for v in frame.columns.values() if v.dtype.kind == "O"]
            if any(_TOTAL.fullmatch(text) or _FOOT.fullmatch(text) for text in texts):
                rows.add(row)
    if rows:
        places = listing(f"{frame.place(row)} ({labels[row]!r})" for row in sorted(rows))
        log.warning("Left out %s of totals: %s.", counted(len(rows), "row"), places)
    return frame.without(rows)


def labelled_rows(frame: Frame, label: str) -> list[Sample]:
    """Samples that have a row number, a label and a group, and no values yet."""
    labels, groups = frame.texts(label), group_names(frame)
    if doubtful := {name for name in set(labels) if name and is_missing_text(name)}:
        names = listing(sorted(doubtful))
        log.warning("Taking %s as a class; a missing label is an empty cell.", names)
    if blank := [frame.place(row) for row, name in enumerate(labels) if not name]:
        log.warning("Left out %s without a label: %s.", counted(len(blank), "row"), listing(blank))
    if len(blank) == len(frame):
        raise OpenSetError(f"{frame.origin} has no labelled row")
    rows = [row for row, name in enumerate(labels) if name]
    return [Sample(frame.number(row), Row(frame, row), labels[row], groups[row]) for row in rows]


def read_rows(frame: Frame, columns: Sequence[Column], labels: Sequence[str] = ()) -> list[Row]:
    """Columns are matched by name. Those of a bare array are taken in the model's order."""
    names = [column.name for column in columns]
    if frame.positional:
        features = [name for name in frame.columns if name[:1] == "X" and name[1:].isdecimal()]
        if len(features) != len(names):
            takes = f"the model takes {len(names)}: {listing(names)}"
            raise OpenSetError(f"the array has {len(features)} columns; {takes}")
        renamed = {name: frame.columns[old] for name, old in zip(names, features, strict=True)}
        frame = replace(frame, columns=renamed)
    frame.require(names)  # so that one error names all missing columns

    errors: dict[int, str] = {}
    values = [column.read(frame, errors) for column in columns]
    vectors = encode_rows(columns, values)
    gaps = [v == "" if c.categories else np.isnan(v) for c, v in zip(columns, values, strict=True)]
    blank = np.all(gaps, axis=0)
    errors = {int(row): "every feature is missing" for row in np.flatnonzero(blank)} | errors
    for column, cells in zip(columns, values, strict=True):
        if column.categories and (new := Counter(cells[column.are_new(cells)])):
            texts = listing(f"{text!r} ({counted(n, 'row')})" for text, n in new.most_common())
            log.warning("The column %r has values that training never saw: %s.", column.name, texts)
    if rule := MissingValues.of(columns):
        are_empty = rule.count_in(vectors) > rule.usual
        are_empty[[*errors]] = False
        if places := [frame.place(row) for row in np.flatnonzero(are_empty).tolist()]:
            message = "A row of the training data seldom lacks %s, so these are unfamiliar: %s."
            lack = f"more than {counted(rule.usual, 'value')}" if rule.usual else "a value"
            log.warning(message, lack, listing(places))

    rows = [(frame, row, vector, errors.get(row), values) for row, vector in enumerate(vectors)]
    if not labels:
        return [Row(*row) for row in rows]
    with np.errstate(over="ignore"):
        pairs = zip(columns, values, strict=True)
        encoded = [column.encode_for_hash(cells).astype(np.float32) for column, cells in pairs]
    hashed = np.hstack(encoded)
    known_by = are_distinctive(encoded).tolist(), context_digests(hashed, labels).tolist(), hashed
    return [Row(*row, *marks) for row, *marks in zip(rows, *known_by, strict=True)]


def encode_rows(columns: Sequence[Column], cells: Sequence[Array]) -> Array:
    """Missing values are NaN if the model measures a row's emptiness, and otherwise filled in."""
    parts = []
    for column, values in zip(columns, cells, strict=True):
        with np.errstate(over="ignore"):
            parts.append(column.encode(values).astype(np.float32))
        if column.gap_cost:
            parts[-1][column.are_gaps(values)] = np.nan
    return np.hstack(parts)


def with_values(samples: Sequence[Sample], columns: Sequence[Column], label: str) -> list[Sample]:
    """The samples of `labelled_rows`, encoded by these columns."""
    frame = samples[0].source.frame
    rows = read_rows(frame, columns, frame.texts(label))
    return [replace(sample, source=rows[sample.source.number]) for sample in samples]


def tables_among(inputs: Any, encoding: str | None = None) -> list[Any]:
    """The tables that were given, with each folder or archive replaced by the tables in it."""
    are_paths = isinstance(inputs, list | tuple) and all(isinstance(i, PATH_TYPES) for i in inputs)
    tables = []
    for given in inputs if are_paths else [inputs]:
        if isinstance(given, PATH_TYPES) and (folder := locate(given, encoding)).is_dir():
            files = (file for file in files_below(folder) if file.suffix.lower() in TABLE_SUFFIXES)
            tables += [str(file) for file in files if file.suffix.lower() != ".txt"]  # a README
        else:
            tables.append(given)
    return tables


def learn_texts(old: Sequence[Column], samples: Sequence[Checked]) -> list[Column]:
    """The columns with the samples' new texts. The samples are encoded again, in place.

    Until they are learned, all new texts share one encoding.
    """
    by_table = defaultdict(list)
    for one in samples:
        by_table[id(one.sample.source.cells)].append(one)
    tables = [
        (part[0].sample.source.cells, [one.sample.source.number for one in part], part)
        for part in by_table.values()
    ]
    columns = list(old)
    for index, column in enumerate(old):
        if column.categories:
            texts = np.concatenate([cells[index][numbers] for cells, numbers, _ in tables])
            columns[index] = column.having_learned(texts[column.are_new(texts)])
            if added := columns[index].known_texts[len(column.known_texts) :]:
                log.info("The column %r now also knows %s.", column.name, listing(map(repr, added)))
    if columns == list(old):
        return columns
    for cells, numbers, part in tables:
        # Two spellings of one meaning were read as two texts.
        same = (c.as_known(v) if c.categories else v for c, v in zip(columns, cells, strict=True))
        for one, vector in zip(part, encode_rows(columns, [*same])[numbers], strict=True):
            one.sample = replace(one.sample, source=replace(one.sample.source, vector=vector))
    return columns
