"""The start of a run on a feature table: its columns, and its rows as samples."""

from dataclasses import replace
from typing import Any

import numpy as np

from openset.backbones import Encoder, TableEncoder
from openset.config import Config
from openset.data.columns import MAX_FEATURES, fit_columns
from openset.data.frames import ARRAY_LABEL, read_frame
from openset.data.records import group_column, labelled_rows, read_records
from openset.data.sample import Sample
from openset.errors import OpenSetError
from openset.messages import listing, log
from openset.settings import ConfigSource, merge_settings
from openset.training.classes import choose_classes


def read_table(
    data: Any, config: Config, reused: Encoder | None
) -> tuple[list[Sample], list[str], Encoder]:
    """The samples to train on, the classes left out, and the encoder that holds the columns."""
    label = str(config.label)
    frame = read_frame(data, [label, *(config.features or [])], label)
    samples, held_out = choose_classes(labelled_rows(frame, label), config)

    if isinstance(reused, TableEncoder):
        encoder = reused
    else:
        not_features = {frame.find(label), group_column(frame, label)}
        names = (
            frame.require(config.features)
            if config.features
            else [n for n in frame.columns if n not in not_features]
        )
        if frame.find(label) in names:
            raise OpenSetError(f"the label {label!r} cannot also be a feature")
        if len(names) > MAX_FEATURES:
            raise OpenSetError(
                f"{len(names):,} columns is over the limit of {MAX_FEATURES:,}; reduce them"
            )
        rows = np.array([sample.name for sample in samples])
        encoder = TableEncoder(
            fit_columns(
                frame, names, rows, named=bool(config.features), standardise=config.standardise
            )
        )
        log.info("Features: %s.", listing(column.name for column in encoder.columns))
    records = read_records(
        replace(frame, positional=frame.positional and reused is not None), encoder.columns
    )
    return (
        [replace(sample, source=records[int(sample.name)]) for sample in samples],
        held_out,
        encoder,
    )


def with_array_label(data: Any, config: ConfigSource) -> dict[str, Any]:
    """The `y` of `(X, y)` has no name of its own."""
    return merge_settings({"label": ARRAY_LABEL} if isinstance(data, tuple) else None, config)
