"""Turns labels into classes, with one spelling for each class and one class for each sample."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from openset.data.names import as_whole, folded, in_order, words_of
from openset.data.sample import Sample
from openset.data.sources import Data
from openset.errors import OpenSetError
from openset.runtime.messages import counted, listing, log

MAX_LABEL = 1000
_CLASSES_SHOWN = 100
# What a file manager adds to a name that is taken: "(2)", "copy", "- Copy (2)", "(another copy)".
_COPY_MARK = re.compile(
    r"( ?\((\d\d?|(\w+ )?copy( \d+)?)\)|( - | )(copy|kopie|copie|copia)( \d+)?)$", re.IGNORECASE
)
_WRITTEN_LIST = re.compile(r"""(\{["']choices["']: ?)?[\[(]["'].*["'], ?["'].*["'][\])]\}?""")
_ENDINGS = "s|d|l?ed|l?ing|e|es|ions?|ged|ging|y|ify|ified|ification|i[sz]ed?"
# These words say nothing about a class, unlike the `waste` of `unsorted_waste`.
_FILLER = (
    r"(?:\d|v|data|sets?|images?|imgs?|photos?|pictures?|pics|samples?|examples|files|frames|crops"
    "|patches|tiles|rows|pool|batch|queue|folder|dir|raw|new|all|extra|misc|still|yet|train|test)*"
)
_NO_LABEL = re.compile(
    rf"{_FILLER}(?:un|non?|not(?:yet)?|without|to(?:be)?|needs?|needing|awaiting|pending|for)"
    r"(label|lable|annotat|tag|class|categor|sort|assign|(?:(?<=to)|(?<=tobe))review)"
    rf"(?:{_ENDINGS})?{_FILLER}"
)
# These words mean "no label" beside any other words.
_UNLABELLED = re.compile(r"\b(?:un|non|not|not yet) ?(?:labell?ed|labled|annotated)\b")
_LAYOUT_HINT = "--layout classes takes every name as it stands"


def without_copy_marks(name: str) -> str:
    while (shorter := _COPY_MARK.sub("", name)) not in (name, ""):
        name = shorter
    return name


def means_no_label(name: str) -> bool:
    """`unlabeled`, CVAT's `no_label`, FiftyOne's `_unlabeled`, `needs_label` and the like."""
    return bool(_NO_LABEL.fullmatch(_letters(name)) or _words_beside_unlabelled(name))


def unlabelled_among(names: Collection[str], data: Data, known: Collection[str]) -> set[str]:
    """The names that mean "no label". Beside `label`, as among bottles, `no_label` is a class."""
    if data.layout == "classes":
        return set()
    found = {name for name in names if name not in known and means_no_label(name)}
    others = {*names, *known} - found
    return {name for name in found if not _has_counterpart(name, others)}


def _has_counterpart(name: str, classes: Collection[str]) -> bool:
    """Whether a class is its opposite, like `label` or, for `unlabeled_bottle`, `broken_bottle`."""
    if match := _NO_LABEL.fullmatch(_letters(name)):
        opposite = re.compile(f"(with|has)?{match[1]}({_ENDINGS})?")
        return any(opposite.fullmatch(_letters(other)) for other in classes)
    subject = _words_beside_unlabelled(name)
    return any(subject < set(words_of(other)) for other in classes)


def _words_beside_unlabelled(name: str) -> set[str]:
    """The other words of a name such as `unlabeled_from_drone`; none for any other name."""
    rest, count = _UNLABELLED.subn("", " ".join(words_of(without_copy_marks(name))))
    return set(rest.split()) if count else set()


def unlabelled_warning(marks: Collection[str]) -> str:
    return f"Taking {listing(map(repr, in_order(marks)))} to mean no label; {_LAYOUT_HINT}."


def _letters(name: str) -> str:
    return "".join(words_of(without_copy_marks(name)))


def as_classes(
    samples: Sequence[Sample], data: Data, known: Collection[str], noun: str, *, folders: bool
) -> list[Sample]:
    """The samples with their final labels, whose classes are also logged.

    `known` are a model's classes, and `folders` says whether folders gave the labels.
    """
    names = {sample.label for sample in samples}
    if long := [name for name in names if len(name) > MAX_LABEL]:
        raise OpenSetError(f"a label has at most {MAX_LABEL:,} characters: {listing(long, 1)}")
    if marks := unlabelled_among(names, data, known):
        kept, names = [sample for sample in samples if sample.label not in marks], names - marks
        left_out = counted(len(samples) - len(kept), noun)
        log.warning("%s Left out %s.", unlabelled_warning(marks), left_out)
        if not (samples := kept):
            raise OpenSetError(f"no {noun} has a class")
    if data.layout != "classes":
        doubtful, every = in_order(names.difference(known)), {*names, *known}
        if not folders:
            _refuse_several_labels(doubtful, {folded(name) for name in every})
        plain = {n: without_copy_marks(n) if folders else as_whole(n) for n in doubtful}
        if same := {name: base for name, base in plain.items() if base != name and base in every}:
            pairs = listing(f"{name!r} as {base!r}" for name, base in same.items())
            log.warning("Taking %s; %s.", pairs, _LAYOUT_HINT)
            samples = [replace(s, label=same.get(s.label, s.label)) for s in samples]

    sizes = Counter(sample.label for sample in samples)
    each = listing((f"{name} ({sizes[name]:,})" for name in in_order(sizes)), _CLASSES_SHOWN)
    log.info("Read %s of %s: %s.", counted(len(samples), noun), counted(len(sizes), "class"), each)
    return list(samples)


def _refuse_several_labels(names: Sequence[str], classes: Collection[str]) -> None:
    def joins_classes(name: str, separator: str) -> bool:
        pieces = {folded(piece.strip("[](){}'\" ")) for piece in re.split(separator, name)}
        return len(pieces) > 1 and all(piece in classes for piece in pieces)

    lone = [name for name in names if not re.fullmatch(r"-?\d+,\d+", name)]  # or a decimal comma
    if several := [n for n in lone if joins_classes(n, "[,;|+&/]") or _WRITTEN_LIST.fullmatch(n)]:
        raise OpenSetError(
            f"an example has one class, but these cells hold several: {listing(map(repr, several))}"
            f". Keep one in each, or leave their rows out; {_LAYOUT_HINT}"
        )
    # "orange juice" may well stand beside "orange" and "juice".
    if joined := [repr(n) for n in names if joins_classes(n, "[ ,]") or {*n} & {*";|"}]:
        log.warning("These look like several labels, and count as one class: %s.", listing(joined))
