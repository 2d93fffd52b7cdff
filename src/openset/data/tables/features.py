"""Decides from the training rows which columns are features, and how each is read."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from openset.config.schema import Config
from openset.data.names import as_text, as_whole, folded
from openset.data.sample import Array
from openset.data.splits import UNNAMED, members_of
from openset.data.tables.columns import Column, meaning, outlier_distance
from openset.data.tables.frames import Frame
from openset.data.tables.identifiers import identifier_in_numbers, identifier_in_texts
from openset.data.tables.missing_values import with_missing_value_costs
from openset.data.tables.numbers import TRUTHS, is_missing_number, is_missing_text, looks_numeric
from openset.errors import OpenSetError
from openset.runtime.messages import counted, listing, log, warn_with_lines

MAX_FEATURES = 5000
# The limits for categories are judgements, and no data set chose them.
MAX_CATEGORIES = 50
_FEW_CATEGORIES = 5  # so few stay a feature, even if there are hardly more subjects
# The share of texts that occur once is the chance that the next known row brings a new one.
_RARELY_NEW = 0.01
_MAD_TO_DEVIATION = 1.4826


@dataclass(frozen=True)
class WildValueRules:
    """When a number counts as missing. These are judgements, and no data set chose them."""

    min_rows: int = 10
    min_class_rows: int = 3  # a smaller class may simply lie far out
    max_share: float = 0.1  # at each end of the column
    max_values: int = 10  # or one in a hundred rows; more are a long tail, or a mode of a class
    min_deviations: float = 10  # from the median of the number's class


_WILD = WildValueRules()


def choose_columns(
    frame: Frame,
    names: Sequence[str],
    rows: Array,
    labels: Array,
    groups: Array,
    config: Config,
) -> list[Column]:
    """The columns that serve as features. Identifiers are left out, unless the user named them.

    `labels` and `groups` number the classes and the groups of the `rows`. A negative has the label
    -1.
    """
    named, standardise = bool(config.features), config.standardise
    columns, left_out, wild_cells, gaps, variances = [], [], [], [], []
    subjects = np.where(groups == UNNAMED, rows, groups).tolist()
    for name in names:
        texts = [] if frame.columns[name].dtype.kind == "f" else frame.texts(name)
        present = [text for text in texts if not is_missing_number(text)]
        column: Column | str
        are_numbers = 2 * sum(map(looks_numeric, present)) >= len(present)
        if not named and (reason := identifier_in_texts(name, present, are_numbers=are_numbers)):
            column = reason
        elif are_numbers:
            values = _numbers(frame, name)
            column = (
                not named and identifier_in_numbers(name, values[rows], labels)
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
    return with_missing_value_costs(
        columns, np.array(gaps)[:, labels >= 0], unit, config.reject_rate
    )


def _numbers(frame: Frame, name: str) -> Array:
    errors: dict[int, str] = {}
    values = Column(name).read(frame, errors)
    for row, error in errors.items():
        raise OpenSetError(f"{frame.where(row)}, {error}")
    return values


def _numeric_column(name: str, values: Array, labels: Array, *, standardise: bool) -> Column | str:
    """The column, or why it is no feature. The pipeline scales it again, from the fitted rows."""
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
    """The column, or why it is no feature. `cells` hold each row's subject and text."""
    texts = [text for _, text in dict.fromkeys(cells)]  # a text counts once for each subject
    spellings = Counter(texts)
    truths = all(as_whole(folded(text)) in TRUTHS for text in spellings)
    first = {meaning(text, truths): as_whole(text) for text in reversed(spellings)}
    categories = sorted(first.values(), key=folded)
    if not categories:
        return "empty"
    count = len(texts) if len(categories) > _FEW_CATEGORIES else len(cells)
    if len(categories) > MAX_CATEGORIES or (not named and 2 * len(categories) > count):
        return f"{len(categories)} different texts"
    # Where new texts are usual, a new text is as far as any other. Elsewhere it is an outlier.
    is_usual = sum(count == 1 for count in spellings.values()) > _RARELY_NEW * len(texts)
    distance = 1 if is_usual else outlier_distance(n_columns)
    unfamiliar = distance / math.sqrt(len(categories))
    return Column(
        name, tuple(categories), unfamiliar=unfamiliar, by_meaning=True, hashes_new_texts=True
    )


def wild_values(values: Array, labels: Array) -> tuple[float, ...]:
    """The numbers that cannot be measurements, such as -999 or a slipped decimal point.

    They lie beyond a gap that is wider than all other values, and far from their own class.
    """
    if len(values) < _WILD.min_rows:
        return ()
    low, high = _bulk(np.sort(values))
    outside = (values < low) | (values > high)
    if not outside.any() or low == high:
        return ()
    deviations = np.zeros(len(values))
    for rows in members_of(labels):
        if len(rows) >= _WILD.min_class_rows:
            deviations[rows] = np.abs(values[rows] - np.median(values[rows]))
    spread = _MAD_TO_DEVIATION * np.median(deviations) or high - low
    far = deviations > _WILD.min_deviations * spread
    wild = np.setdiff1d(values[outside & far], values[~far])
    return tuple(wild.tolist()) if len(wild) <= max(_WILD.max_values, len(values) // 100) else ()


def _bulk(ordered: Array) -> tuple[float, float]:
    """The range of the middle values, extended over each gap that is no wider than the range."""
    margin = int(_WILD.max_share * len(ordered))
    distinct = np.unique(ordered)
    first, last = np.searchsorted(distinct, ordered[[margin, -1 - margin]]).tolist()
    while True:
        width = distinct[last] - distinct[first]
        below = distinct[first] - distinct[first - 1] if first else np.inf
        above = distinct[last + 1] - distinct[last] if last + 1 < len(distinct) else np.inf
        if min(below, above) > (width or np.finfo(float).max):
            return distinct[first], distinct[last]
        # Every value within a width of the ends is a step of less than that.
        step = width or min(below, above)
        first = min(first - (below <= step), int(np.searchsorted(distinct, distinct[first] - step)))
        reached = int(np.searchsorted(distinct, distinct[last] + step, "right")) - 1
        last = max(last + (above <= step), reached)
