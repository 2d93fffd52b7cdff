"""Feature tables. A row's encoded values are its embedding."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from openset.config.schema import Config
from openset.data.folders import subfolders
from openset.data.modality import Hints, Modality, Opened, Part, warn_of_unreadable
from openset.data.names import CATCH_ALL, clean, is_negative
from openset.data.sample import Array, Checked, Sample
from openset.data.splits import UNNAMED, named_groups
from openset.data.tables.columns import MAX_FEATURES, Column, fit_columns
from openset.data.tables.frames import as_text, read_frame
from openset.data.tables.rows import (
    group_column,
    labelled_rows,
    read_rows,
    row_digest,
    tables_among,
    with_values,
)
from openset.errors import OpenSetError, UnreadableInputError
from openset.prediction import write_csv
from openset.runtime.files import PATH_TYPES, atomic_write
from openset.runtime.messages import counted, listing, log


class Tables(Modality):
    noun = "row"
    length_matters = True

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = list(columns)
        self.shape = (sum(len(column.categories) or 1 for column in columns),)
        self.batch_size = 256

    @classmethod
    def fitted_to(cls, samples: Sequence[Sample], config: Config) -> Self:
        """With the columns, and their scaling, that these rows of `read_for_training` call for."""
        frame, label = samples[0].source.frame, str(config.label)
        others = {frame.find(label), group_column(frame, label)}
        names = frame.require(config.features or [n for n in frame.columns if n not in others])
        if frame.find(label) in names:
            raise OpenSetError(f"the label {label!r} cannot also be a feature")
        if len(names) > MAX_FEATURES:
            raise OpenSetError(f"{len(names):,} columns is over the limit of {MAX_FEATURES:,}")
        rows, named = np.array([sample.name for sample in samples]), bool(config.features)
        tables = cls(fit_columns(frame, names, rows, named=named, standardise=config.standardise))
        frame.positional = False  # the model's columns took their names from this very frame
        log.info("Features: %s.", listing(tables.feature_names))
        return tables

    @staticmethod
    def read_for_training(data: Any, config: Config) -> list[Sample]:
        label = str(config.label)
        return labelled_rows(read_frame(data, [label, *(config.features or [])], label), label)

    def check_for_training(
        self, samples: Sequence[Sample], config: Config, *, may_adapt: bool
    ) -> list[Checked]:
        return self.check(with_values(samples, self.columns))

    def read_data(self, data: Any, part: Part, config: Config, data_root: Path) -> list[Sample]:
        """A table, or a folder of class folders that hold tables."""
        if isinstance(data, PATH_TYPES) and Path(data).is_dir():
            found = [(f.name, self.read_inputs(f, data_root)) for f in subfolders(Path(data))]
            samples = [replace(row, label=clean(name)) for name, rows in found for row in rows]
        else:
            label = str(config.label)
            frame = read_frame(data, [label, *self.feature_names], label)
            samples = with_values(labelled_rows(frame, label), self.columns)
        # A row's hash includes its label, and negatives were hashed under the catch-all's.
        negatives = {row.label for row in samples if is_negative(row.label, config.catch_all)}
        return [replace(s, label=CATCH_ALL) if s.label in negatives else s for s in samples]

    def read_inputs(self, inputs: Any, data_root: Path) -> Iterator[Sample]:
        """A row is named by its number and, among several files, by its file too."""
        tables = tables_among(inputs)
        for table in tables:
            for row in read_rows(read_frame(table, self.feature_names), self.columns):
                yield Sample(f"{table}:{row.number}" if len(tables) > 1 else row.number, row)

    def open(self, sample: Sample) -> AbstractContextManager[Opened]:
        if sample.source.error:
            raise UnreadableInputError(sample.source.error)
        return nullcontext(Opened(lambda: row_digest(sample), lambda: sample.source.vector))

    def as_checked(self, sample: Sample, digest: int, values: Array) -> Checked:
        return Checked(sample, [digest], 0, values[:0])

    def check(self, samples: Sequence[Sample]) -> list[Checked]:
        """Equal rows all stay: they are real observations."""
        warn_of_unreadable({s.name: s.source.error for s in samples if s.source.error})
        if not (usable := [sample for sample in samples if not sample.source.error]):
            raise OpenSetError("none of the rows can be used")
        return [self.as_checked(s, row_digest(s), s.source.vector) for s in usable]

    def find_groups(self, samples: Sequence[Any], labels: Array, cut: float, hints: Hints) -> Array:
        """Equal rows are one group, unless they name their own."""
        named = named_groups([row.sample.group for row in samples])
        return np.where(named == UNNAMED, [row.digests[0] for row in samples], named)

    def stored(self) -> dict[str, Any]:
        return {"columns": self.columns}

    def title(self, config: Config) -> str:
        return counted(len(self.columns), "feature")

    def preview(self, sample: Sample) -> list[str]:
        return [as_text(cells.item(sample.source.number)) for cells in sample.source.cells]

    def copy(self, samples: Sequence[Sample], folders: Sequence[Path]) -> None:
        rows = defaultdict(list)
        for sample, folder in zip(samples, folders, strict=True):
            rows[folder].append(dict(zip(self.feature_names, self.preview(sample), strict=True)))
        for folder, members in rows.items():
            with atomic_write(folder / f"{folder.name}.csv", text=True) as out:
                write_csv(members, self.feature_names, out)

    @property
    def feature_names(self) -> list[str]:
        return [column.name for column in self.columns]

    def word_limit(self, feature: int, limit: float) -> str:
        column, category = [(c, n) for c in self.columns for n in c.categories or [None]][feature]
        if category is not None:
            return f"{column.name} is not {category}"
        return f"{column.name} <= {limit * column.scale + column.centre:.5g}"

    def plane(self) -> tuple[Array, Array] | None:
        if len(self.columns) != 2 or any(column.categories for column in self.columns):
            return None
        scale, centre = np.array([(column.scale, column.centre) for column in self.columns]).T
        return scale, centre
