"""Judges from its name and its values whether a column names patients, animals or devices.

The rows of one such subject are alike. Held out one by one, they would set a threshold that rejects
most new subjects. As a feature, the column would make every new subject unfamiliar.
"""

import re
from dataclasses import dataclass
from enum import IntEnum

from openset.data.names import words_of
from openset.data.tables.features import MAX_CATEGORIES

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


@dataclass(frozen=True)
class SubjectRules:
    """The limits that decide whether a column names subjects, and how surely.

    These limits and the rules of `Candidate` were tuned on the tables on which they were measured.
    The tests hold such tables: simulated visits, and scikit-learn's iris, wine, breast cancer and
    digits, which have no subjects. No independent data has checked the rules.
    """

    # Numbers of different values
    few: int = 4
    several: int = 6
    many: int = 11
    too_many_categories: int = 15
    very_many: int = 30
    # Intraclass correlations
    alike: float = 0.1
    very_alike: float = 0.3
    deviations: float = 4  # beyond chance, since every column of a wide table is tried
    independent_features: int = 3  # features are correlated, so more are no more evidence
    # How the rows are spread over the values
    min_repeat_share: float = 0.02
    min_rows_each: float = 1.5
    max_share: float = 0.4  # of the rows, for one subject
    max_variation: float = 0.6  # of the subjects' numbers of rows; a category's differ more
    # When each value has one class
    min_purity: float = 0.95
    min_repeats: int = 10
    max_majority: float = 0.8  # with a larger class, purity could be chance


RULES = SubjectRules()


class Certainty(IntEnum):
    """How sure it is that a column names subjects."""

    NO = 0
    POSSIBLE = 1
    LIKELY = 2
    SURE = 3


@dataclass
class Candidate:
    """A column that repeats its values, and what was measured about it."""

    name: str
    count: int  # of different values
    is_text: bool
    is_date: bool
    has_fractions: bool
    has_codes: bool  # numbers, or texts with digits
    is_numbering: bool  # nearly every number from the first to the last
    is_called_id: bool
    is_in_blocks: bool  # each value's rows follow one another
    is_skewed: bool  # one value has a large share of the rows
    is_even: bool  # the values have similar numbers of rows
    has_one_class: bool  # each value
    count_per_class: float
    icc: float  # the intraclass correlation of the features, among the rows of each value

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
        if not self.is_called_category or (self._is_no_feature and self.count >= RULES.many):
            return self._as_names()
        is_odd = self.count >= RULES.too_many_categories or self.has_one_class
        is_doubtful = is_odd and self._as_names() >= Certainty.LIKELY
        return Certainty.POSSIBLE if is_doubtful else Certainty.NO

    def _as_date_or_fractions(self) -> Certainty:
        """Birth dates or heights seldom name subjects, so they never stop training as LIKELY."""
        if self.count < RULES.several or self.is_skewed or self._repeats_label:
            return Certainty.NO
        if self.icc < (RULES.alike if self.has_one_class else RULES.very_alike):
            return Certainty.NO
        if self.is_called_subject or self.is_called_id:
            return Certainty.SURE if self.count >= RULES.many else Certainty.POSSIBLE
        if self.is_date:
            return Certainty.SURE if self.count >= RULES.very_many else Certainty.POSSIBLE
        return Certainty.POSSIBLE if self.count >= RULES.many else Certainty.NO

    def _as_names(self) -> Certainty:
        """A wrong group costs a feature and most independent examples, so few values need proof."""
        if self.is_called_subject and (self.is_text or not self.is_skewed):
            return self._as_named_subject()
        if self._repeats_label or self.count < RULES.few or self.is_skewed:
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
        is_alike = self.icc >= RULES.alike or self.has_one_class
        signs = self.has_codes, self.count >= RULES.many, is_alike
        if self.count >= RULES.several and not self._repeats_label and sum(signs) >= 2:
            return Certainty.SURE
        is_very_alike = self.icc >= RULES.very_alike or self.has_one_class
        if self.has_codes or (self.count >= RULES.few and is_very_alike):
            return Certainty.LIKELY
        return Certainty.POSSIBLE if self.count >= RULES.many else Certainty.NO

    def _as_no_feature(self) -> Certainty:
        if self.count >= RULES.several and (self.icc >= RULES.alike or self.has_one_class):
            return Certainty.SURE
        if self.is_called_id and self.count >= RULES.very_many:
            return Certainty.SURE
        return Certainty.LIKELY if self.icc >= RULES.very_alike else Certainty.NO

    def _as_codes(self) -> Certainty:
        is_many = self.count >= RULES.many or (self.count >= RULES.several and self.has_one_class)
        if is_many and self.icc >= RULES.alike:
            return Certainty.SURE
        if self.icc >= RULES.very_alike or self.has_one_class:
            return Certainty.LIKELY
        return Certainty.POSSIBLE if is_many else Certainty.NO

    def _as_words_or_numbers(self) -> Certainty:
        """Words and plain numbers are more often the values of a feature than subjects."""
        if self.count < RULES.several:
            return Certainty.NO
        is_many, very_alike = self.count >= RULES.many, self.icc >= RULES.very_alike
        is_serial = is_many and self.is_numbering and self.is_even
        if very_alike and is_serial and (self.has_one_class or self.count >= RULES.very_many):
            return Certainty.SURE
        is_listed = is_serial and self.is_in_blocks
        has_sign = self.icc >= RULES.alike or is_listed
        if self.is_even and ((very_alike and is_many) or (has_sign and self.has_one_class)):
            return Certainty.LIKELY
        has_sign = (has_sign or self.has_one_class) if self.is_text else (has_sign and self.is_even)
        return Certainty.POSSIBLE if very_alike or (is_many and has_sign) else Certainty.NO

    @property
    def rank(self) -> tuple[float, ...]:
        """A patient ranks above a visit, which has more values, and above an age."""
        is_named = self.is_called_subject or self.is_called_id
        last = -self.count if is_named else self.icc
        is_plain = not (self.is_date or self.has_fractions or self.is_called_category)
        return self.certainty, self.icc >= RULES.alike, is_named, is_plain, self.is_text, last
