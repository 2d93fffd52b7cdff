"""A threshold of its own for a class, as an offset that brings its scores onto the common scale.

offset(score) = the gap between a quantile of the class's held-out scores and the same quantile of
the common ones, shrunk by n / (n + 1) for n groups. One table of p-values then serves every class
at every reject rate. This is Mondrian conformal prediction, with the strata of `strata.py`.
"""

import math

import torch
from torch import Tensor

from openset.stages.calibration import Calibration, ScoreNormaliser
from openset.stages.stage import Fitted
from openset.stages.strata import TUNED

# The quantiles are matched at these shares of known inputs rejected.
_RATES = torch.tensor([0.9, 0.75, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001])
_FILTER_QUANTILES = 0.5, 0.95


class ClassOffsets(Fitted):
    """Piecewise linear in the score, and constant beyond the knots. Empty if no class has one."""

    knots: Tensor  # classes x rates
    offsets: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.declare("knots", "offsets", optional=True)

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
        return self.offsets[classes].any(1) if len(self.offsets) else torch.zeros_like(classes) > 0

    def forward(self, scores: Tensor, nearest: Tensor) -> Tensor:
        if not len(self.knots):
            return scores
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
