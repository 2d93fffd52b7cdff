"""Feature tables. A row's encoded values are its embedding."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from openset.config.schema import NO_GROUP, Config
from openset.data.archives import locate
from openset.data.folders import subfolders
from openset.data.labels import as_classes
from openset.data.modality import Hints, Modality, Opened, Part, Share, warn_of_unreadable
from openset.data.names import CATCH_ALL, as_text, clean, folded, is_negative
from openset.data.sample import Array, Checked, Sample
from openset.data.sources import Data
from openset.data.splits import UNNAMED, named_groups
from openset.data.tables.columns import Column
from openset.data.tables.features import MAX_FEATURES, choose_columns
from openset.data.tables.frames import Frame, read_frame
from openset.data.tables.groups import group_for_model, group_for_training, group_names
from openset.data.tables.missing_values import MissingValues, learn_missing_values
from openset.data.tables.row_hashes import value_digest
from openset.data.tables.rows import (
    labelled_rows,
    learn_texts,
    read_rows,
    tables_among,
    with_values,
    without_summaries,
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
        self.group: str | None = None  # the column of groups, as the model's config names it
        self.found_group: str | None = None  # by `fitted_to`, until the config has taken it over
        self.shape = (sum(column.width for column in columns),)
        self.gaps = MissingValues.of(columns)
        self.batch_size = 256

    @classmethod
    def fitted_to(cls, samples: Sequence[Sample], config: Config) -> Self:
        """With the columns, and their scaling, that these rows of `read_for_training` call for."""
        frame, label, given = samples[0].source.frame, str(config.label), config.features or []
        others = frame.find(label), frame.group
        names = frame.require(given or [name for name in frame.columns if name not in others])
        if frame.find(label) in names:
            raise OpenSetError(f"the label {label!r} cannot also be a feature")
        if len(names) > MAX_FEATURES:
            raise OpenSetError(f"{len(names):,} columns is over the limit of {MAX_FEATURES:,}")
        if frame.group and not config.group:
            log.warning(
                "The column %r is not a feature: it names %s, whose rows stay on one side of every "
                "split. --group names another column; if this one is a feature, pass --group %s.",
                frame.group,
                counted(len({sample.group for sample in samples} - {""}), "group"),
                NO_GROUP,
            )
        rows = np.array([sample.source.number for sample in samples])
        classes, labels = np.unique([sample.label for sample in samples], return_inverse=True)
        labels[classes[labels] == CATCH_ALL] = -1
        groups = named_groups([sample.group for sample in samples])
        tables = cls(choose_columns(frame, names, rows, labels, groups, config))
        tables.found_group = frame.group
        frame.positional = False  # the model's columns took their names from this very frame
        log.info("Features: %s.", listing(tables.feature_names))
        return tables

    @staticmethod
    def read_for_training(data: Any, config: Config) -> list[Sample]:
        data, label = Data.of(data), str(config.label)
        frame = _labelled_frame(data, label, config.features or [])
        frame.group = group_for_training(frame, config)
        return as_classes(labelled_rows(frame, label), data, (), Tables.noun, folders=False)

    def check_for_training(
        self, samples: Sequence[Sample], config: Config, share: Share, *, may_adapt: bool
    ) -> list[Checked]:
        checked = self.check(with_values(samples, self.columns, str(config.label)))
        self.admit(checked)
        return checked

    def admit(self, samples: Sequence[Checked]) -> None:
        """Learn their new texts, and how many values they lack."""
        if self.columns[0].usual_gaps is None:
            log.warning(
                "This model did not record how many values its training rows lacked, so a row with "
                "few values can pass as known. A model that is trained anew rejects such rows."
            )
        self.columns = learn_missing_values(learn_texts(self.columns, samples), samples)
        self.gaps = MissingValues.of(self.columns)

    def read_data(
        self, data: Any, part: Part, config: Config, data_root: Path, classes: Sequence[str]
    ) -> list[Sample]:
        """A table, or a folder of class folders that hold tables."""
        data, label = Data.of(data), str(config.label)
        if isinstance(data.source, PATH_TYPES) and Path(data.source).is_dir():
            folders = subfolders(locate(data.source))
            parts = ((replace(data, source=str(one)), clean(one.name)) for one in folders)
            samples = [s for one, name in parts for s in self._read(one, name, config)]
            if not samples:
                raise OpenSetError(f"{data.source} has no class folders that hold tables")
            samples = as_classes(samples, data, classes, self.noun, folders=True)
        else:
            frame = _labelled_frame(data, label, self.feature_names)
            labels = frame.texts(frame.require([label])[0])
            frame.group = group_for_model(frame, config, self.feature_names, labels)
            samples = as_classes(
                labelled_rows(frame, label), data, classes, self.noun, folders=False
            )
            samples = with_values(samples, self.columns, label)
        # A row's hash includes its label, and negatives were hashed under the catch-all's.
        negatives = {row.label for row in samples if is_negative(row.label, config.catch_all)}
        return [replace(s, label=CATCH_ALL) if s.label in negatives else s for s in samples]

    def read_inputs(self, inputs: Any, data_root: Path) -> Iterator[Sample]:
        return self._read(Data.of(inputs))

    def _read(
        self, inputs: Data, label: str = "", config: Config | None = None
    ) -> Iterator[Sample]:
        """A row is named by its number and, among several files, by its file too."""
        tables = tables_among(inputs.source, inputs.encoding)
        for table in tables:
            frame = read_frame(table, self.feature_names, encoding=inputs.encoding)
            labels = [label] * len(frame) if label else []
            if config:
                frame.group = group_for_model(frame, config, self.feature_names, labels)
            rows = read_rows(frame, self.columns, labels)
            for row, group in zip(rows, group_names(frame), strict=True):
                yield Sample(
                    f"{table}:{row.number}" if tables[1:] else row.number, row, label, group
                )

    def open(self, sample: Sample) -> AbstractContextManager[Opened]:
        row = sample.source
        if row.error:
            raise UnreadableInputError(row.error)
        hashed = row.vector if row.hashed is None else row.hashed
        return nullcontext(Opened(lambda: value_digest(hashed, sample.label), lambda: row.vector))

    def as_checked(self, sample: Sample, digest: int, values: Array) -> Checked:
        """A record keeps the first hash and the last. All are looked up."""
        in_table, *runs = sample.source.company
        run = next((one for one in reversed(runs) if one != in_table), in_table)
        own = [digest, in_table] if sample.source.is_distinctive else [in_table, digest]
        former = self._digests(sample, self.former_names.get(sample.label, ()))
        return Checked(sample, [*own, *runs, *former], run)

    def under_label(self, checked: Checked, label: str) -> Checked:
        labels = [label, *self.former_names.get(label, ())]
        return replace(checked, digests=self._digests(checked.sample, labels), pixel_digest=0)

    def _digests(self, sample: Sample, labels: Sequence[str]) -> list[int]:
        row = sample.source
        return [value_digest(row.vector if row.hashed is None else row.hashed, n) for n in labels]

    def check(self, samples: Sequence[Sample]) -> list[Checked]:
        """Equal rows all stay: they are real observations."""
        warn_of_unreadable({s.name: s.source.error for s in samples if s.source.error})
        if not (usable := [(s, s.source.hashed) for s in samples if not s.source.error]):
            raise OpenSetError("none of the rows can be used")
        return [self.as_checked(s, value_digest(vector, s.label), vector) for s, vector in usable]

    def find_groups(self, samples: Sequence[Any], labels: Array, cut: float, hints: Hints) -> Array:
        """Copies of a row are one group, unless they name their own."""
        named = named_groups([row.sample.group for row in samples])
        return np.where(named == UNNAMED, [row.digests[0] for row in samples], named)

    def stored(self) -> dict[str, Any]:
        return {"columns": self.columns}

    def preview(self, sample: Sample) -> list[str]:
        return [as_text(cells.item(sample.source.number)) for cells in sample.source.cells]

    def copy(self, samples: Sequence[Sample], folders: Sequence[Path]) -> None:
        """With the column of groups, where the inputs have it, which `learn` then needs."""
        rows, names = defaultdict(list), dict.fromkeys(self.feature_names)
        for sample, folder in zip(samples, folders, strict=True):
            cells = dict(zip(self.feature_names, self.preview(sample), strict=True))
            frame, number = sample.source.frame, sample.source.number
            if self.group and (column := frame.find(self.group)):
                cells[self.group], names[self.group] = as_text(frame.columns[column][number]), None
            rows[folder].append(cells)
        for folder, members in rows.items():
            with atomic_write(folder / f"{folder.name}.csv", text=True) as out:
                write_csv((dict.fromkeys(names, "") | cells for cells in members), [*names], out)

    @property
    def feature_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def scaled_features(self) -> tuple[int, ...]:
        """The features of the embedding that are measurements, each in a unit of its own."""
        return tuple(i for i, (_, category) in enumerate(self._features) if category is None)

    @property
    def _features(self) -> list[tuple[Column, str | None]]:
        return [(column, name) for column in self.columns for name in column.categories or [None]]

    def word_limit(self, feature: int, limit: float) -> str:
        """Says in the user's terms that this feature of the embedding is at most the limit."""
        if self.gaps and feature == len(self._features):
            return f"missing values <= {self.gaps.usual + int(limit / self.gaps.cost)}"
        column, category = self._features[feature]
        if category is not None:
            axis, texts = column.categories.index(category), column.known_texts
            beyond = (text for text in texts if column.places[folded(text)][axis] > limit)
            return " and ".join(f"{column.name} is not {text}" for text in beyond)
        return f"{column.name} <= {limit * column.scale + column.centre:.5g}"


def _labelled_frame(data: Data, label: str, features: Sequence[str]) -> Frame:
    """One table, which may be the only one in an archive."""
    is_path = isinstance(data.source, PATH_TYPES)
    tables = tables_among(data.source, data.encoding) if is_path else [data.source]
    if len(tables) != 1:
        raise OpenSetError(
            f"{data.source} holds {counted(len(tables), 'table')}; give one as DATA"
            + (f": {listing(tables)}" if tables else ". For images, leave out --label")
        )
    return without_summaries(read_frame(tables[0], [label, *features], label, data.encoding), label)
