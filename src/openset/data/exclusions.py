"""`--exclude FILE`: leaves out the inputs that a file lists, such as the issues.csv of `audit`."""

import os
from collections.abc import Sequence
from pathlib import Path

from openset.data.names import clean, match_classes
from openset.data.sample import Sample
from openset.data.sheets import open_sheet
from openset.errors import OpenSetError
from openset.runtime.messages import counted, listing, log

Parts = tuple[str, ...]
ByName = dict[str, list[tuple[str, Sample]]]  # by the last part of each path
# `audit` also lists the inputs with this issue that lie in the test part.
_UNREADABLE = "unreadable"


def without_listed(
    samples: Sequence[Sample], file: Path | None, *, is_test: bool = False
) -> list[Sample]:
    """The samples that the file does not list.

    A listed path may be spelled differently from DATA, or be relative to another folder. Test data
    need not hold anything from a list that was made for training.
    """
    if file is None:
        return list(samples)
    if not file.is_file():
        raise OpenSetError(f"there is no file {file} of inputs to leave out")
    sheet = open_sheet(file, ["input"], ["label", "issue"])
    columns = [sheet.find(name) for name in ("input", "label", "issue")]
    by_name: ByName = {}
    for sample in samples:
        for name in _names_of(sample):
            by_name.setdefault(_parts(name)[-1], []).append((name, sample))
    listed, absent = set(), []
    for line, cells in sheet.rows():
        name, label, issue = ("" if column is None else cells[column] for column in columns)
        found = _find(name, by_name, f"{file}, line {line}")
        # A row's number means another row once the table has been edited.
        if label and any(isinstance(s.name, int) and not _is_same(label, s.label) for s in found):
            raise OpenSetError(
                f"{file}, line {line}: row {name} is not of the class {label!r}, so the data has "
                "changed since the list was made; run `openset audit` again"
            )
        # A list of images may name one file twice, and only one of the labels may be meant.
        listed.update(
            [s for s in found if found[1:] and label and _is_same(label, s.label)] or found
        )
        if name and not (found or is_test) and issue != _UNREADABLE:
            absent.append(name)
    if absent and not listed and any(Path(name).exists() or name.isdecimal() for name in absent):
        raise OpenSetError(f"{file} lists inputs of other data, such as {listing(absent, 2)}")
    if absent:
        log.warning("%s also lists what is not in the data: %s.", file, listing(absent, 5))
    log.info("Left out %s that %s lists.", counted(len(listed), "input"), file)
    return [sample for sample in samples if sample not in listed]


def _names_of(sample: Sample) -> list[str]:
    """A picture's name stands for all its boxes, and a video's for all its frames."""
    return [str(sample.name), *([str(sample.place["input"])] if sample.place else [])]


def _find(name: str, by_name: ByName, where: str) -> list[Sample]:
    """The samples at this path or, failing that, those whose path ends with it."""
    if not (parts := _parts(name)):
        return []
    alike, whole = by_name.get(parts[-1], []), _resolved(name)
    if same := [s for own, s in alike if _resolved(own) == whole]:
        return same
    found = [one for one in alike if _parts(os.path.abspath(one[0]))[-len(parts) :] == parts]  # noqa: PTH100
    if len(names := {own for own, _ in found}) > 1:
        raise OpenSetError(f"{where}: {name} could be any of {listing(sorted(names), 3)}")
    return [sample for _, sample in found]


def _parts(path: str) -> Parts:
    """The names in a path, which may have been written on Windows."""
    return tuple(clean(p) for p in path.replace("\\", "/").split("/") if p not in ("", ".", ".."))


def _resolved(path: str) -> Parts:
    """Links to folders are followed. A file that is a link is an input of its own."""
    return _parts(str(Path(path).parent.resolve() / Path(path).name))


def _is_same(listed: str, label: str) -> bool:
    return bool(match_classes([listed], [label]))
