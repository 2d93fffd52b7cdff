"""Decides from the training rows which columns are features, and how each is read."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from openset.config.schema import Config
from openset.data.names import as_text, as_whole, folded
from openset.data.sample import Array
from openset.data.splits import UNNAMED
from openset.data.tables.columns import Column, beyond_all_rows, meaning
from openset.data.tables.frames import Frame
from openset.data.tables.gaps import with_usual_gaps
from openset.data.tables.identifiers import numbers_identify, texts_identify
from openset.data.tables.numbers import TRUTHS, is_missing, is_missing_text, looks_numeric
from openset.data.tables.wild_cells import wild_values
from openset.errors import OpenSetError
from openset.runtime.messages import counted, listing, log, warn_with_lines

MAX_CATEGORIES = 50
MAX_FEATURES = 5000
_FEW_CATEGORIES = 5  # stay a feature among however few subjects
# The share of texts that occur once is the chance that the next known row brings a new one.
_RARELY_NEW = 0.01


def choose_columns(
    frame: Frame,
    names: Sequence[str],
    rows: Array,
    labels: Array,
    groups: Array,
    config: Config,
) -> list[Column]:
    """`labels` number the classes of the `rows`, with -1 for a negative, and `groups` theirs.

    Identifiers are left out, unless the user named the columns.
    """
    named, standardise = bool(config.features), config.standardise
    columns, left_out, wild_cells, gaps, variances = [], [], [], [], []
    subjects = np.where(groups == UNNAMED, rows, groups).tolist()
    for name in names:
        texts = [] if frame.columns[name].dtype.kind == "f" else frame.texts(name)
        present = [text for text in texts if not is_missing(text)]
        column: Column | str
        are_numbers = 2 * sum(map(looks_numeric, present)) >= len(present)
        if not named and (reason := texts_identify(name, present, are_numbers=are_numbers)):
            column = reason
        elif are_numbers:
            values = _numbers(frame, name)
            column = (
                not named and numbers_identify(name, values[rows], labels)
            ) or _numeric_column(name, values[rows], labels, standardise=standardise)
            if isinstance(column, Column):
                gaps.append(column.are_gaps(values[rows]))
                variances.append(column.encode(values[rows]).var())
                wild_cells += [
                    f"{frame.where(row)}, column {name!r}: {as_text(values[row])}"
                    for row in rows[column.are_wild(values[rows])]
                ]
        else:
            pairs = zip(subjects, (texts[row] for row in rows), strict=True)
            cells = [(subject, text) for subject, text in pairs if not is_missing_text(text)]
            column = _text_column(name, cells, len(names), named=named)
            if isinstance(column, Column):
                gaps.append(np.array([is_missing_text(texts[row]) for row in rows]))
        if isinstance(column, Column):
            columns.append(column)
        elif named:
            raise OpenSetError(f"{frame.origin}: the column {name!r} cannot be a feature: {column}")
        else:
            left_out.append(f"{name!r} ({column})")
    if left_out:
        log.warning("Left out columns: %s. --features chooses others.", listing(left_out, 50))
    if not columns:
        raise OpenSetError(f"{frame.origin} has no column to use as a feature")
    heading = f"Taking {counted(len(wild_cells), 'cell')} far from all others as missing"
    warn_with_lines(heading, wild_cells)
    unit = 1.0 if standardise else math.sqrt(sum(variances) / max(1, len(variances))) or 1.0
    return with_usual_gaps(columns, np.array(gaps)[:, labels >= 0], unit, config.reject_rate)


def _numbers(frame: Frame, name: str) -> Array:
    errors: dict[int, str] = {}
    values = Column(name).read(frame, errors)
    for row, error in errors.items():
        raise OpenSetError(f"{frame.where(row)}, {error}")
    return values


def _numeric_column(name: str, values: Array, labels: Array, *, standardise: bool) -> Column | str:
    """Its scale only brings the numbers near 1. The pipeline scales again, from the fitted rows."""
    known = ~np.isnan(values) & (labels >= 0)
    if not known.any():
        return "empty"
    column = Column(name, wild=wild_values(values[known], labels[known]))
    values = values[known & ~column.are_wild(values)]
    column = replace(column, fill=float(np.median(values)))
    spread = float(values.std()) if np.ptp(values) else abs(column.fill) or 1.0
    return replace(column, centre=float(values.mean()), scale=spread) if standardise else column


def _text_column(
    name: str, cells: list[tuple[int, str]], n_columns: int, *, named: bool
) -> Column | str:
    """`cells` are each row's subject and text. A text counts once for each subject."""
    texts = [text for _, text in dict.fromkeys(cells)]
    spellings = Counter(texts)
    truths = all(as_whole(folded(text)) in TRUTHS for text in spellings)
    first = {meaning(text, truths): as_whole(text) for text in reversed(spellings)}
    categories = sorted(first.values(), key=folded)
    if not categories:
        return "empty"
    count = len(texts) if len(categories) > _FEW_CATEGORIES else len(cells)
    if len(categories) > MAX_CATEGORIES or (not named and 2 * len(categories) > count):
        return f"{len(categories)} different texts"
    # Where new texts are usual, one is as far as any other text. Elsewhere it is beyond all rows.
    is_usual = sum(count == 1 for count in spellings.values()) > _RARELY_NEW * len(texts)
    distance = 1 if is_usual else beyond_all_rows(n_columns)
    unfamiliar = distance / math.sqrt(len(categories))
    return Column(
        name, tuple(categories), unfamiliar=unfamiliar, by_meaning=True, hashes_new_texts=True
    )
