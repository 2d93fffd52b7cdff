"""What an audit finds."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from openset.prediction import as_frame
from openset.runtime.messages import counted, listing

# This order decides where an input has several issues, or where scores tie.
Issue = Literal["unreadable", "in-two-splits", "stray", "wrong-label", "near-copy"]
ISSUES: tuple[Issue, ...] = get_args(Issue)
COLUMNS = ("input", "label", "issue", "suggested", "score")
CONFIDENT = 0.5
_WORDS = {
    "wrong-label": "with a wrong label",
    "stray": "of no class",
    "near-copy": "that repeat another",
    "in-two-splits": "that are in the test part too",
    "unreadable": "that cannot be read",
}


@dataclass(frozen=True)
class Finding:
    input: str | int
    label: str
    issue: Issue
    suggested: str | int | None  # the likely class; for a copy, the input that it repeats
    score: float  # from 0 to 1


@dataclass(frozen=True)
class Confusion:
    """Two classes, and the share of their examples that look like the other's."""

    first: str
    second: str
    share: float


@dataclass
class Audit:
    n_inputs: int
    issues: list[Finding]  # with a score of at least `CONFIDENT`, worst first
    doubtful: list[Finding]  # with a lower score, worst first
    thin_classes: dict[str, str]  # what each class lacks
    confused_classes: list[Confusion]
    unjudged: int  # inputs whose labels could not be checked
    # For each input of the training part that was scored: the chance that its label is wrong.
    label_doubts: dict[str | int, float] = field(repr=False)

    def to_frame(self) -> Any:
        """The issues, as a pandas data frame."""
        return as_frame(map(vars, self.issues), COLUMNS)

    @property
    def headline(self) -> str:
        inputs = counted(self.n_inputs, "input")
        if not self.issues:
            return f"Nothing is clearly wrong with any of the {inputs}"
        return f"{len(self.issues):,} of {inputs} {'need' if self.issues[1:] else 'needs'} a look"

    @property
    def lines(self) -> list[str]:
        counts: Counter[str] = Counter(finding.issue for finding in self.issues)
        lines = [f"  {counts[issue]:,} {words}" for issue, words in _WORDS.items() if counts[issue]]
        lines.insert(0, self.headline + (":" if lines else "."))
        if self.doubtful:
            lines.append(f"Doubtful, and only in the report: {len(self.doubtful):,}.")
        if self.thin_classes:
            thin = (f"{name} ({lack})" for name, lack in self.thin_classes.items())
            lines.append(f"Thin classes: {listing(thin)}.")
        if self.confused_classes:
            pairs = (f"{pair.first} and {pair.second}" for pair in self.confused_classes)
            lines.append(f"Hard to tell apart: {listing(pairs, 5)}.")
        return lines

    def __repr__(self) -> str:
        return "\n".join(self.lines)
