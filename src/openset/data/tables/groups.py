"""Finds the column of a table that names the groups, whose rows stay on one side of a split."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from openset.config.schema import NO_GROUP, Config
from openset.data.sample import Array
from openset.data.tables.columns import Column
from openset.data.tables.frames import Frame
from openset.data.tables.identifiers import (
    A_DATE,
    AN_ID,
    identifier_in_numbers,
    identifier_in_texts,
    is_called_id,
)
from openset.data.tables.numbers import is_missing_number, is_missing_text, looks_numeric
from openset.data.tables.subjects import RULES, Candidate, Certainty
from openset.errors import OpenSetError
from openset.runtime.messages import log

GROUP_COLUMN = "group"
_CODE = re.compile(r"(?!\W*\d\d?\s*(\W|to)\s*\d{0,3}\W*$).*\d.*")  # `P07`, and not `20-29` or `65+`
_MAX_CODE = 80
_MAX_ROWS, _MAX_CELLS = 10_000, 2_000_000  # that are looked at
_MAX_COMPARED = 16  # features


def group_for_training(frame: Frame, config: Config) -> str | None:
    (label,) = frame.require([str(config.label)])
    if config.group == NO_GROUP:
        return None
    if config.group:
        if (column := frame.require([config.group])[0]) == label:
            raise OpenSetError(f"the label {label!r} cannot also name the groups")
        return column
    features = frame.require(config.features or [])
    others = [name for name in frame.columns if name not in {label, *features}]
    if frame.find(GROUP_COLUMN) in others:
        return frame.find(GROUP_COLUMN)
    found = find_subjects(frame, others, features or others, frame.texts(label))
    if found and found.certainty == Certainty.LIKELY:
        raise OpenSetError(f"{frame.origin}: the column {_question(found)}")
    if found and found.certainty == Certainty.POSSIBLE:
        log.warning("Taking each row as independent. The column %s.", _question(found))
    return found.name if found and found.certainty == Certainty.SURE else None


def group_for_model(
    frame: Frame, config: Config, features: Sequence[str], labels: Sequence[str]
) -> str | None:
    """The column of groups in later data, which may repeat subjects even if training did not."""
    if config.group == NO_GROUP:
        return None
    if config.group and (column := frame.find(config.group)):
        return column
    present = [name for name in map(frame.find, features) if name]
    taken = {frame.find(str(config.label)), *present}
    others = [name for name in frame.columns if name not in taken]
    if frame.find(GROUP_COLUMN) in others:
        return frame.find(GROUP_COLUMN)
    found = find_subjects(frame, others, present, labels)
    if found and found.certainty == Certainty.SURE:
        log.warning("Taking the rows that share a value of %r as one group.", found.name)
        return found.name
    if found and found.certainty == Certainty.LIKELY:
        log.warning(
            "Taking each row as independent. If the column %r says which patient, animal or device "
            "a row is of, rename it %r.",
            found.name,
            config.group or GROUP_COLUMN,
        )
    elif config.group:
        log.warning(
            "%s has no column %r, so each row counts as independent. If some rows are of one "
            "subject, add that column.",
            frame.origin,
            config.group,
        )
    return None


def group_names(frame: Frame) -> list[str]:
    """The group of each row, or "" for a row without one."""
    names = frame.texts(frame.group) if frame.group else [""] * len(frame)
    return ["" if is_missing_text(name) else name for name in names]


def _question(found: Candidate) -> str:
    return (
        f"{found.name!r} repeats {found.count:,} values, and may say which patient, animal or "
        "device a row is of. If it does, name it with --group, or most new subjects will be "
        f"rejected. If it does not, pass --group {NO_GROUP}"
    )


def find_subjects(
    frame: Frame, names: Collection[str], features: Collection[str], labels: Collection[str]
) -> Candidate | None:
    """The one of `names` that is most likely to name subjects, by how alike `features` are."""
    if not names:
        return None
    count = min(_MAX_ROWS, _MAX_CELLS // len(names) + 1)
    rows = np.sort(np.random.default_rng(0).permutation(len(frame))[:count])
    classes = np.unique(np.array([*labels], object)[rows], return_inverse=True)[1]
    compared: dict[str, Array] = {}
    for name in [*features][:: 1 + len(features) // _MAX_COMPARED]:
        values = _read(frame, name, rows)
        if values.dtype.kind == "f" and not identifier_in_numbers(name, values, classes):
            compared[name] = _class_residuals(values, classes)
    residuals = np.array([*compared.values()]).reshape(len(compared), len(rows)).T

    def measure(name: str) -> Candidate | None:
        others = np.array([other != name for other in compared], bool)
        return _candidate(name, _read(frame, name, rows), classes, residuals[:, others])

    found = (one for one in map(measure, names) if one and one.certainty)
    return max(found, key=lambda one: one.rank, default=None)


def _read(frame: Frame, name: str, rows: Array) -> Array:
    """The column as texts, or as numbers with NaN where missing. Equal cells are parsed once."""
    if (cells := frame.columns[name][rows]).dtype.kind == "f":
        return cells
    distinct, codes = np.unique(cells, return_inverse=True)
    part = replace(frame, columns={name: distinct})
    texts = ["" if is_missing_number(text) else text for text in part.texts(name)]
    if 2 * sum(map(looks_numeric, texts)) < sum(map(bool, texts)):
        return np.array(texts, object)[codes]
    return Column(name).read(part, {})[codes]


def _repeat_like_codes(values: Array) -> bool:
    """False for most measurements, whose values all differ or have a smooth histogram."""
    sizes = np.unique(values, return_counts=True)[1]
    if len(sizes) < RULES.several or sizes.mean() < RULES.min_rows_each:
        return False
    is_jagged = np.square(np.diff(sizes)).mean() >= sizes.var()
    return bool(is_jagged or sizes.std() <= RULES.max_variation * sizes.mean())


def _candidate(name: str, values: Array, classes: Array, residuals: Array) -> Candidate | None:
    is_text = values.dtype.kind != "f"
    present = values != "" if is_text else np.isfinite(values)
    values, classes = values[present], classes[present]
    has_fractions = not is_text and bool((values % 1).any())
    if has_fractions and not _repeat_like_codes(values):
        return None
    distinct, codes, sizes = np.unique(values, return_inverse=True, return_counts=True)
    if len(distinct) < 3 or len(values) - len(distinct) < max(
        3, RULES.min_repeat_share * len(present)
    ):
        return None
    if is_text:
        identifies = identifier_in_texts(name, distinct.tolist(), are_numbers=False)
    else:
        identifies = identifier_in_numbers(name, values, classes)
    # A price that a few rows share is no subject.
    is_measured = not (is_text or identifies) and len(values) < RULES.min_rows_each * len(distinct)
    if is_measured or identifies not in (None, AN_ID, A_DATE):
        return None
    return Candidate(
        name,
        len(distinct),
        is_text,
        is_date=identifies == A_DATE,
        has_fractions=has_fractions,
        has_codes=not is_text or all(_CODE.fullmatch(text[:_MAX_CODE]) for text in distinct),
        is_numbering=not is_text and len(distinct) > 0.9 * (np.ptp(distinct) + 1),
        is_called_id=identifies == AN_ID or is_called_id(name),
        is_in_blocks=int(np.count_nonzero(np.diff(codes))) < len(distinct),
        is_skewed=sizes.max() > RULES.max_share * len(values),
        is_even=sizes.std() <= RULES.max_variation * sizes.mean(),
        has_one_class=_each_has_one_class(codes, classes),
        count_per_class=len(distinct) / len(np.unique(classes)),
        icc=_intraclass_correlation(codes, residuals[present]),
    )


def _class_residuals(values: Array, labels: Array) -> Array:
    """Each number's rank less its class's mean rank, at unit variance; 0 where it is missing."""
    present, residuals = ~np.isnan(values), np.zeros(len(values))
    ordered, labels = np.sort(values[present]), labels[present]
    ranks = sum(np.searchsorted(ordered, values[present], side) for side in ("left", "right"))
    means = np.bincount(labels, ranks) / np.bincount(labels).clip(1)
    residuals[present] = ranks - means[labels]
    return residuals / (residuals.std() or 1)


def _intraclass_correlation(codes: Array, residuals: Array) -> float:
    """The share of the variance in `residuals` that lies between subjects, or 0 if it is chance.

    `codes` number the column's sorted values, and each value is compared only with the next. The
    rows of one rating are alike too, but they are nearly as like the rows of the next rating.
    """
    sizes, n_features = np.bincount(codes), int(residuals.any(axis=0).sum())
    if not n_features or len(sizes) < 2 or sizes.max() < 2:
        return 0.0
    means = np.stack([np.bincount(codes, column) for column in residuals.T], 1) / sizes[:, None]
    freedom = len(codes) - len(sizes)
    within = np.square(residuals - means[codes]).sum() / freedom / n_features
    weights = 1 / (1 / sizes[1:] + 1 / sizes[:-1])
    between = (weights * np.square(np.diff(means, axis=0)).sum(1)).mean() / n_features
    log_error = np.sqrt(
        (2 / len(weights) + 2 / freedom) / min(n_features, RULES.independent_features)
    )
    if between <= within * np.exp(RULES.deviations * log_error):
        return 0.0
    return float((between - within) / (2 * weights.mean()))


def _each_has_one_class(codes: Array, labels: Array) -> bool:
    """Whether each value has one class, as a patient has one diagnosis, and not by chance."""
    pairs, counts = np.unique(codes * (labels.max() + 1) + labels, return_counts=True)
    largest = np.zeros(codes.max() + 1)
    np.maximum.at(largest, pairs // (labels.max() + 1), counts)
    repeats, chance = len(codes) - len(largest), np.bincount(labels).max() / len(labels)
    is_evident = repeats >= RULES.min_repeats and chance <= RULES.max_majority
    return bool(is_evident and (largest - 1).sum() >= RULES.min_purity * repeats)
