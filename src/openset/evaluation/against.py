"""`evaluate --against`: two models on the inputs that neither has seen."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from openset.data.names import CATCH_ALL
from openset.data.sample import Array, Sample
from openset.errors import OpenSetError
from openset.measuring.labelled import Evaluation
from openset.metrics.figures import UNKNOWN
from openset.metrics.intervals import GroupedOutcomes, differences
from openset.model.evaluable import EvaluableModel
from openset.runtime.messages import counted, log

CHANGE_COLUMNS = ("input", "truth", "other", "this", "change")
Direction = Literal["better", "worse", "neither"]
_LOWER_IS_BETTER = {"known_rejected", "fpr95"}


@dataclass
class Change:
    sample: Sample
    other: str  # the other model's answer
    this: str
    direction: Direction

    @property
    def row(self) -> dict[str, Any]:
        cells = self.sample.name, self.sample.label, self.other, self.this, self.direction
        return dict(zip(CHANGE_COLUMNS, cells, strict=True))


@dataclass
class Side:
    model: EvaluableModel
    evaluation: Evaluation

    @property
    def answers(self) -> list[str]:
        names = [*self.model.classes, CATCH_ALL]
        return [names[answer] for answer in self.evaluation.verdicts.answers.tolist()]

    @property
    def knows(self) -> Array:
        return (self.evaluation.truth != UNKNOWN).numpy()

    def points(self, either_knows: Array) -> Array:
        """2 for the right answer, 1 for rejecting what has a name, and 0 for a wrong name."""
        answers = self.evaluation.verdicts.answers.numpy()
        is_right = (answers == self.evaluation.truth.numpy()) & (self.knows | ~either_knows)
        return np.where(is_right, 2, answers == UNKNOWN)

    def outcomes(self, rows: Array, groups: Array) -> GroupedOutcomes:
        mask, evaluation = torch.from_numpy(rows), self.evaluation
        columns = evaluation.verdicts.take(mask), evaluation.truth[mask]
        return GroupedOutcomes(*columns, len(self.model.classes), groups[rows])


def keep_common_inputs(this: Side, other: Side) -> None:
    names = [[sample.name for sample in side.evaluation.samples] for side in (this, other)]
    if not (common := set(names[0]) & set(names[1])):
        raise OpenSetError("every input was seen by one model or the other; give new ones")
    if lost := len(set(names[0]) - common):
        log.info("Left out %s that the other model was made from.", counted(lost, "example"))
    for side in (this, other):
        side.evaluation = side.evaluation.of_inputs(common, side.model.classes)
    ours, theirs = ([s.name for s in side.evaluation.samples] for side in (this, other))
    if ours != theirs:
        raise OpenSetError("the two models read this data differently, so they cannot be compared")


def compare_sides(this: Side, other: Side, groups: Array) -> tuple[dict[str, Any], list[Change]]:
    """The figures leave out each class that only one model knows, to stay comparable."""
    alike, figures = this.knows == other.knows, {}
    if alike.any():
        figures = differences(this.outcomes(alike, groups), other.outcomes(alike, groups))
    for key, figure in figures.items():
        if figure:
            low, high = figure["interval"]
            sign = ((low > 0) - (high < 0)) * (-1 if key in _LOWER_IS_BETTER else 1)
            figure["change"] = ("unclear", "better", "worse")[sign]

    either_knows = this.knows | other.knows
    ours, theirs = this.points(either_knows), other.points(either_knows)
    directions: tuple[Direction, ...] = "neither", "better", "worse"
    rows = zip(
        this.evaluation.samples, other.answers, this.answers, np.sign(ours - theirs), strict=True
    )
    changes = [Change(s, old, new, directions[sign]) for s, old, new, sign in rows if old != new]

    def known_only_to(side: Side, points: Array) -> dict[str, Any] | None:
        rows = side.knows & ~alike
        if not rows.any():
            return None
        classes = [side.model.classes[label] for label in side.evaluation.truth[rows].unique()]
        named = float(np.mean(points[rows] == 2))
        return {"classes": classes, "n": int(rows.sum()), "named": named}

    summary = {
        "model": other.model.version,
        "n": int(alike.sum()),
        "differences": figures,
        "changes": {way: sum(c.direction == way for c in changes) for way in directions},
        "only_this_knows": known_only_to(this, ours),
        "only_other_knows": known_only_to(other, theirs),
    }
    return summary, changes
