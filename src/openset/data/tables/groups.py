"""Decides which column of a table names the groups, whose rows stay on one side of every split."""

from collections.abc import Sequence

from openset.config.schema import NO_GROUP, Config
from openset.data.tables.frames import Frame
from openset.data.tables.numbers import is_missing_text
from openset.data.tables.subjects import Candidate, Certainty, find_subjects
from openset.errors import OpenSetError
from openset.runtime.messages import log

GROUP_COLUMN = "group"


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
    """In later data, which may repeat subjects although the training data did not."""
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
    """For each row; empty where it has no group."""
    names = frame.texts(frame.group) if frame.group else [""] * len(frame)
    return ["" if is_missing_text(name) else name for name in names]


def _question(found: Candidate) -> str:
    return (
        f"{found.name!r} repeats {found.count:,} values, and may say which patient, animal or "
        "device a row is of. If it does, name it with --group, or most new subjects will be "
        f"rejected. If it does not, pass --group {NO_GROUP}"
    )
