"""A threshold of its own for a class, as an offset that brings its scores onto the common scale.

offset(score) = the gap between a quantile of the class's held-out scores and the same quantile of
the common ones, shrunk by n / (n + 1) for n groups. One table of p-values then serves every class
at every reject rate. This is Mondrian conformal prediction. Its strata are chosen so that no class
pays for another that is small, wide or new.
"""

import math
from dataclasses import dataclass

import torch
from scipy.special import betainc
from torch import Tensor

from openset.data.splits import Origin, Role, members_of
from openset.stages.calibration import Calibration, ScoreNormaliser
from openset.stages.examples import Examples
from openset.stages.stage import Fitted

# The shared strata. Any other is one class, and has that class's label.
SHARED = {Origin.TRAINING: -1, Origin.EARLIER_FIELD: -2, Origin.FIELD: -3}
_FILTER_QUANTILES = 0.5, 0.95


@dataclass(frozen=True)
class StrataTuning:
    """Checked on the training examples of Grocery, the signs, ETH-80 and three tables."""

    # A class is thin with fewer examples than this, and than this share of the usual example's
    # class.
    thin: tuple[int, float] = 20, 0.25
    enlarged_share: float = 0.2
    # A class is wide if most of it scores above this quantile of the median class, beyond chance.
    typical_quantile: float = 0.9
    share_by_chance: float = 0.15
    significance: float = 0.01
    # Of 0 to 5, this rejected few of a class of five and cost little catch.
    prior_groups: int = 1


TUNED = StrataTuning()


def added_classes(examples: Examples, n_classes: int) -> Tensor:
    """A mask of the classes that came after training."""
    trained = examples.labels[examples.origins == Origin.TRAINING]
    return ~torch.isin(torch.arange(n_classes), trained)


def enlarged_classes(rows: Examples, n_classes: int) -> Tensor:
    """A mask of the old classes that gained many of these calibration rows, if most did not."""
    sizes = rows.labels.bincount(rows.weights, n_classes)
    learned = rows.labels.bincount(rows.weights * (rows.origins == Origin.LEARNED), n_classes)
    is_old = learned < sizes
    enlarged = is_old & (learned > TUNED.enlarged_share * sizes)
    return enlarged & (2 * enlarged.sum() <= is_old.sum())


def thin_classes(examples: Examples, n_classes: int) -> Tensor:
    """A mask. Their examples are scored by fits on very few others, and so score high."""
    fitted = examples.without_embeddings()[examples.have(Role.FIT) & (examples.labels < n_classes)]
    sizes = fitted.labels.bincount(fitted.weights, n_classes)
    usual = sizes[fitted.labels[fitted.origins == Origin.TRAINING]].median().nan_to_num(0)
    return sizes < min(TUNED.thin[0], TUNED.thin[1] * float(usual))


def assign_strata(rows: Examples, changed: Tensor, thin: Tensor, reject_rate: float) -> Tensor:
    """The stratum of each class, given the calibration rows."""
    labels = torch.arange(len(thin))
    shared = torch.full_like(labels, SHARED[Origin.TRAINING])
    for origin, stratum in SHARED.items():
        shared[rows.labels[rows.origins == origin]] = stratum
    # Where the first classes are too few for the rate, they need the other classes' examples.
    for apart in (changed | thin, thin):
        strata = torch.where(apart, labels, shared)
        if (largest_shared(strata, rows)[1] + 1) * reject_rate >= 1:
            return strata
    return shared


def largest_shared(strata: Tensor, rows: Examples) -> tuple[int, int]:
    """The stratum whose scores are the common ones, and the number of its groups."""
    sizes = {s: len(rows.groups[strata[rows.labels] == s].unique()) for s in SHARED.values()}
    return max(sizes.items(), key=lambda pair: pair[1])


def wide_classes(scores: Tensor, rows: Examples) -> list[int]:
    """The labels of those whose usual example is as unfamiliar as another class's rarest."""
    labels, groups = rows.labels, rows.groups
    classes = members_of(labels.numpy())
    if len(classes) < 2:
        return []
    cut = torch.stack(
        [scores[members].quantile(TUNED.typical_quantile) for members in classes]
    ).median()
    wide = []
    for members in classes:
        share, count = float((scores[members] > cut).float().mean()), len(groups[members].unique())
        chance = betainc(share * count, (1 - share) * count + 1, TUNED.share_by_chance)
        if share >= 0.5 and chance < TUNED.significance / len(classes):
            wide.append(int(labels[members[0]]))
    return wide


# The quantiles are matched at these shares of known inputs rejected.
_RATES = torch.tensor([0.9, 0.75, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001])


class ClassOffsets(Fitted):
    """Piecewise linear in the score, and constant beyond the knots. Empty if no class has one."""

    knots: Tensor  # classes x rates
    offsets: Tensor
    shifts: Tensor  # one more for each class, where the user gave some class a rate of its own

    def __init__(self) -> None:
        super().__init__()
        self.declare("knots", "offsets", "shifts", optional=True)

    def fit(
        self, classes: Tensor, own: Calibration, common: Calibration, *, may_tighten: bool
    ) -> None:
        """Offset the classes of a mask, so that scores like `own`'s become like `common`'s."""
        if not len(self.knots):
            self.knots, self.offsets = (torch.zeros(len(classes), len(_RATES)) for _ in range(2))
        # Beyond the scores that both have, the gap stays as it last was.
        lowest = max(own.lowest_rate, common.lowest_rate)
        rates, count = _RATES.clamp(lowest, 1 - lowest), own.independent_examples
        gaps = (
            (own.quantiles(rates) - common.quantiles(rates)) * count / (count + TUNED.prior_groups)
        )
        gaps = gaps if may_tighten else gaps.clamp_min(0)
        self.knots[classes], self.offsets[classes] = common.quantiles(rates) + gaps, gaps

    def applies_to(self, classes: Tensor) -> Tensor:
        """A mask of these labels' classes that have an offset."""
        own = self.offsets[classes].any(1) if len(self.offsets) else torch.zeros_like(classes) > 0
        return own | (self.shifts[classes] != 0) if len(self.shifts) else own

    def forward(self, scores: Tensor, nearest: Tensor) -> Tensor:
        scores = self._matched(scores, nearest) if len(self.knots) else scores
        return scores - self.shifts[nearest] if len(self.shifts) else scores

    def _matched(self, scores: Tensor, nearest: Tensor) -> Tensor:
        knots, offsets = self.knots[nearest], self.offsets[nearest]
        widths = (knots[:, 1:] - knots[:, :-1]).clamp_min(1e-6)
        passed = ((scores[:, None] - knots[:, :-1]) / widths).clamp(0, 1)
        return scores - offsets[:, 0] - (passed * (offsets[:, 1:] - offsets[:, :-1])).sum(1)


class FilterAllowance(Fitted):
    """How much is taken off the filter's score for a small class.

    To a filter, a few examples far from the others are outliers, however close they lie together.
    A threshold that lets them in would be too high for the head to reject anything near the class.
    """

    by_class: Tensor  # on the common scale; empty if no class has any

    def __init__(self) -> None:
        super().__init__()
        self.declare("by_class", optional=True)

    def fit(
        self, scores: Tensor, labels: Tensor, n_classes: int, normaliser: ScoreNormaliser
    ) -> None:
        """From the filter's scores of those classes' held-out rows."""
        usual = torch.tensor([normaliser.offset - math.log1p(-q) for q in _FILTER_QUANTILES])
        self.by_class = torch.zeros(n_classes)
        for label in labels.unique():
            own = normaliser(scores[labels == label]).quantile(torch.tensor(_FILTER_QUANTILES))
            middle, high = own - usual
            # New inputs will pass the highest of a few scores, so their spread is added once more.
            self.by_class[label] = (high + (high - middle).clamp_min(0)).clamp_min(0)

    def forward(self, scores: Tensor, nearest: Tensor) -> Tensor:
        return scores - self.by_class[nearest] if len(self.by_class) else scores
