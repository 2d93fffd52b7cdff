"""Finds the column that says which patient, animal or device a row is of.

Rows of one subject are alike. Held out one by one, they would set a threshold that rejects most
new subjects. As a feature, the column would make every new subject unfamiliar.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from openset.data.names import words_of
from openset.data.sample import Array
from openset.data.tables.choosing import MAX_CATEGORIES
from openset.data.tables.columns import Column
from openset.data.tables.frames import Frame
from openset.data.tables.identifiers import (
    A_DATE,
    AN_ID,
    is_called_id,
    numbers_identify,
    texts_identify,
)
from openset.data.tables.likeness import class_residuals, each_has_one_class, likeness
from openset.data.tables.numbers import is_missing, looks_numeric

_SUBJECT = re.compile(
    "(id)?(patient|participant|subject|subj|proband|person|individual|volunteer|donor|respondent"
    "|speaker|user|customer|client|student|player|animal|mouse|rat|cow|calf|pig|sheep|goat|dog"
    "|horse|bird|chick|fish|tree|specimen|device|machine|sensor|vehicle)"
    "(id|no|nr|num|number|code|name|key)?"
)
# A feature whose name ends with one of these stays a feature, however alike its rows are.
_CATEGORY = re.compile(
    "site|island|region|country|state|county|city|location|sex|gender|age|year|month|weekday|hour"
    "|season|rating|score|grade|stage|level|type|category|colou?r|breed|species|variety|brand|make"
    "|model|occupation|education|department|treatment|dose"
)
_CODE = re.compile(r"(?!\W*\d\d?\s*(\W|to)\s*\d{0,3}\W*$).*\d.*")  # `P07`, and not `20-29` or `65+`
_MAX_CODE = 80
_MAX_ROWS, _MAX_CELLS = 10_000, 2_000_000  # that are looked at
_MAX_COMPARED = 16  # features
_LEAST_REPEATS = 0.02  # of the rows
_LEAST_ROWS_EACH = 1.5
_MAX_SHARE = 0.4  # of the rows, for one subject
_MAX_VARIATION = 0.6  # of the subjects' numbers of rows; a category's values differ more
_FEW, _SEVERAL, _MANY, _TOO_MANY_KINDS, _VERY_MANY = 4, 6, 11, 15, 30  # subjects
_ALIKE, _VERY_ALIKE = 0.1, 0.3


class Certainty(IntEnum):
    """That a column names subjects."""

    NO = 0
    POSSIBLE = 1
    LIKELY = 2
    SURE = 3


@dataclass
class Candidate:
    name: str
    count: int  # of different values
    is_text: bool
    is_date: bool
    has_fractions: bool
    has_codes: bool  # numbers, or texts with digits
    is_numbering: bool  # nearly every number from the first to the last
    is_called_id: bool
    is_in_blocks: bool  # each value's rows follow one another
    is_lopsided: bool  # one value has a large share of the rows
    is_even: bool  # the values have similar numbers of rows
    has_one_class: bool  # each value
    count_per_class: float
    likeness: float

    @property
    def is_called_subject(self) -> bool:
        return bool(_SUBJECT.fullmatch("".join(words_of(self.name))))

    @property
    def is_called_category(self) -> bool:
        return bool(_CATEGORY.fullmatch("".join(words_of(self.name)[-1:])))

    @property
    def certainty(self) -> Certainty:
        if self.is_date or self.has_fractions:
            return self._as_date_or_fractions()
        if not self.is_called_category or (self._is_no_feature and self.count >= _MANY):
            return self._as_names()
        is_odd = self.count >= _TOO_MANY_KINDS or self.has_one_class
        is_doubtful = is_odd and self._as_names() >= Certainty.LIKELY
        return Certainty.POSSIBLE if is_doubtful else Certainty.NO

    def _as_date_or_fractions(self) -> Certainty:
        """A birth date, `12.1` or a height. Most are no subject's, so none stops training."""
        if self.count < _SEVERAL or self.is_lopsided or self._repeats_label:
            return Certainty.NO
        if self.likeness < (_ALIKE if self.has_one_class else _VERY_ALIKE):
            return Certainty.NO
        if self.is_called_subject or self.is_called_id:
            return Certainty.SURE if self.count >= _MANY else Certainty.POSSIBLE
        if self.is_date:
            return Certainty.SURE if self.count >= _VERY_MANY else Certainty.POSSIBLE
        return Certainty.POSSIBLE if self.count >= _MANY else Certainty.NO

    def _as_names(self) -> Certainty:
        """A wrong group costs a feature and most independent examples, so few values need more."""
        if self.is_called_subject and (self.is_text or not self.is_lopsided):
            return self._as_named_subject()
        if self._repeats_label or self.count < _FEW or self.is_lopsided:
            return Certainty.NO
        if self._is_no_feature:
            return self._as_no_feature()
        return self._as_codes() if self.is_text and self.has_codes else self._as_words_or_numbers()

    @property
    def _is_no_feature(self) -> bool:
        return self.is_called_id or (self.is_text and self.count > MAX_CATEGORIES)

    @property
    def _repeats_label(self) -> bool:
        return self.has_one_class and self.count_per_class < 2

    def _as_named_subject(self) -> Certainty:
        """`device` may also be phone or tablet, and `subject` history or physics."""
        signs = self.has_codes, self.count >= _MANY, self.likeness >= _ALIKE or self.has_one_class
        if self.count >= _SEVERAL and not self._repeats_label and sum(signs) >= 2:
            return Certainty.SURE
        is_telling = self.count >= _FEW and (self.likeness >= _VERY_ALIKE or self.has_one_class)
        if self.has_codes or is_telling:
            return Certainty.LIKELY
        return Certainty.POSSIBLE if self.count >= _MANY else Certainty.NO

    def _as_no_feature(self) -> Certainty:
        if self.count >= _SEVERAL and (self.likeness >= _ALIKE or self.has_one_class):
            return Certainty.SURE
        if self.is_called_id and self.count >= _VERY_MANY:
            return Certainty.SURE
        return Certainty.LIKELY if self.likeness >= _VERY_ALIKE else Certainty.NO

    def _as_codes(self) -> Certainty:
        is_many = self.count >= _MANY or (self.count >= _SEVERAL and self.has_one_class)
        if is_many and self.likeness >= _ALIKE:
            return Certainty.SURE
        if self.likeness >= _VERY_ALIKE or self.has_one_class:
            return Certainty.LIKELY
        return Certainty.POSSIBLE if is_many else Certainty.NO

    def _as_words_or_numbers(self) -> Certainty:
        """These are a feature's values more often than not."""
        if self.count < _SEVERAL:
            return Certainty.NO
        is_many, very_alike = self.count >= _MANY, self.likeness >= _VERY_ALIKE
        counts_off = is_many and self.is_numbering and self.is_even
        if very_alike and counts_off and (self.has_one_class or self.count >= _VERY_MANY):
            return Certainty.SURE
        is_listed = counts_off and self.is_in_blocks
        has_sign = self.likeness >= _ALIKE or is_listed
        if self.is_even and ((very_alike and is_many) or (has_sign and self.has_one_class)):
            return Certainty.LIKELY
        has_sign = (has_sign or self.has_one_class) if self.is_text else (has_sign and self.is_even)
        return Certainty.POSSIBLE if very_alike or (is_many and has_sign) else Certainty.NO

    @property
    def rank(self) -> tuple[float, ...]:
        """A patient goes before a visit, which has more values, and before an age."""
        is_named = self.is_called_subject or self.is_called_id
        last = -self.count if is_named else self.likeness
        is_plain = not (self.is_date or self.has_fractions or self.is_called_category)
        return self.certainty, self.likeness >= _ALIKE, is_named, is_plain, self.is_text, last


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
        if values.dtype.kind == "f" and not numbers_identify(name, values, classes):
            compared[name] = class_residuals(values, classes)
    residuals = np.array([*compared.values()]).reshape(len(compared), len(rows)).T

    def measure(name: str) -> Candidate | None:
        others = np.array([other != name for other in compared], bool)
        return _candidate(name, _read(frame, name, rows), classes, residuals[:, others])

    found = (one for one in map(measure, names) if one and one.certainty)
    return max(found, key=lambda one: one.rank, default=None)


def _read(frame: Frame, name: str, rows: Array) -> Array:
    """Numbers, with NaN where there is none; or texts. Each different cell is parsed once."""
    if (cells := frame.columns[name][rows]).dtype.kind == "f":
        return cells
    distinct, codes = np.unique(cells, return_inverse=True)
    part = replace(frame, columns={name: distinct})
    texts = ["" if is_missing(text) else text for text in part.texts(name)]
    if 2 * sum(map(looks_numeric, texts)) < sum(map(bool, texts)):
        return np.array(texts, object)[codes]
    return Column(name).read(part, {})[codes]


def _repeat_like_codes(values: Array) -> bool:
    """Spares most measurements the other checks: they all differ, or have a smooth histogram."""
    sizes = np.unique(values, return_counts=True)[1]
    if len(sizes) < _SEVERAL or sizes.mean() < _LEAST_ROWS_EACH:
        return False
    is_jagged = np.square(np.diff(sizes)).mean() >= sizes.var()
    return bool(is_jagged or sizes.std() <= _MAX_VARIATION * sizes.mean())


def _candidate(name: str, values: Array, classes: Array, residuals: Array) -> Candidate | None:
    is_text = values.dtype.kind != "f"
    present = values != "" if is_text else np.isfinite(values)
    values, classes = values[present], classes[present]
    has_fractions = not is_text and bool((values % 1).any())
    if has_fractions and not _repeat_like_codes(values):
        return None
    distinct, codes, sizes = np.unique(values, return_inverse=True, return_counts=True)
    if len(distinct) < 3 or len(values) - len(distinct) < max(3, _LEAST_REPEATS * len(present)):
        return None
    if is_text:
        identifies = texts_identify(name, distinct.tolist(), are_numbers=False)
    else:
        identifies = numbers_identify(name, values, classes)
    # A price that a few rows share is no subject.
    is_measured = not (is_text or identifies) and len(values) < _LEAST_ROWS_EACH * len(distinct)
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
        is_lopsided=sizes.max() > _MAX_SHARE * len(values),
        is_even=sizes.std() <= _MAX_VARIATION * sizes.mean(),
        has_one_class=each_has_one_class(codes, classes),
        count_per_class=len(distinct) / len(np.unique(classes)),
        likeness=likeness(codes, residuals[present]),
    )
