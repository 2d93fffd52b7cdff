"""From scores to conformal p-values, using known inputs that nothing was fitted on."""

import numpy as np
import torch
from torch import Tensor

from openset.stages.stage import Fitted

_MAX_STEPS = 2048
# A smaller class weighs as if it had this many rows, so that one row cannot set the threshold.
_MIN_CLASS_ROWS = 10
_KNOT_QUANTILES = (0.0, 0.2, 0.4, 0.6, 0.75, 0.9)


class ScoreNormaliser(Fitted):
    """Puts a stage's score on a common scale: about -log(the share of known inputs above it).

    It is piecewise linear and strictly increasing, and goes on past the last known score as an
    exponential tail would, so it makes no ties.
    """

    knots: Tensor
    slopes: Tensor

    def __init__(self, offset: float = 0.0) -> None:
        super().__init__()
        self.offset = offset
        self.declare("knots", "slopes")

    def fit(self, scores: Tensor) -> None:
        ordered = scores.double().sort().values
        quantiles = torch.tensor(_KNOT_QUANTILES).double()
        knots = ordered[(quantiles * (len(ordered) - 1)).long()]
        excess = ordered[ordered >= knots[-1]].mean() - knots[-1]
        widths = torch.cat([knots.diff(), excess[None]])
        rises = torch.cat([(-torch.log1p(-quantiles)).diff(), torch.ones(1)])
        # Few or tied scores leave steps of no width, which would be infinitely steep.
        spread = max(float(ordered.std(correction=0)), 1e-4 * float(ordered.abs().max()), 1e-9)
        self.knots = knots.float()
        self.slopes = (rises / widths.clamp_min(0.05 * spread)).float()

    def forward(self, scores: Tensor) -> Tensor:
        past = scores[:, None] - self.knots
        within = past[:, :-1].clamp_min(0).minimum(self.knots[1:] - self.knots[:-1])
        below, beyond = past[:, 0].clamp_max(0), past[:, -1].clamp_min(0)
        inner = (within * self.slopes[:-1]).sum(1)
        return self.offset + below * self.slopes[0] + inner + beyond * self.slopes[-1]


class Calibration(Fitted):
    """p = (1 + n * the share of held-out rows that are at least as unknown) / (n + 1).

    n counts groups, since a burst is one observation. The share is taken both over all rows and
    with the classes balanced, and the larger stands: the rate then holds for the training mix of
    classes, and a large easy class cannot set the threshold of the others.
    """

    scores: Tensor
    labels: Tensor
    nearest: Tensor
    steps: Tensor
    p_values: Tensor  # entry i is that of a score above exactly i of the `steps`

    def __init__(self) -> None:
        super().__init__()
        self.declare("scores", "labels", "nearest", "steps", "p_values")

    def fit(
        self,
        scores: Tensor,
        labels: Tensor,
        nearest: Tensor,
        n_groups: int,
        weights: Tensor | None = None,
    ) -> None:
        """`weights` say how many examples each row stands for."""
        order = self.keep_rows(scores, labels, nearest)
        count = len(scores)
        weights = torch.ones(count).double() if weights is None else weights[order]
        class_weights = (labels.bincount().double() / _MIN_CLASS_ROWS).clamp_max(1)
        evened = weights * (class_weights / self.labels.bincount(weights))[self.labels]
        balanced, pooled = _share_from_each(evened), _share_from_each(weights)

        # Exact among the most unknown scores, where thresholds lie; elsewhere p is rounded up.
        from_top = torch.arange(1, count + 1)
        if count > _MAX_STEPS:
            from_top = torch.logspace(0, 1, _MAX_STEPS, base=count).round().long().clamp_max(count)
        self.steps = self.scores[count - from_top].unique()
        passed = torch.searchsorted(self.scores, self.steps, right=True)
        share = balanced.maximum(pooled)[torch.cat([passed.new_zeros(1), passed])]
        self.p_values = ((1 + n_groups * share) / (n_groups + 1)).clamp_max(1).float()

    def keep_rows(self, scores: Tensor, labels: Tensor, nearest: Tensor) -> Tensor:
        """The held-out rows that reports show. Returns their order by score."""
        self.scores, order = scores.sort(stable=True)
        self.labels, self.nearest = labels[order], nearest[order]
        return order

    def also_hold_for(self, other: "Calibration", rate: float) -> None:
        """Take the larger p-value of the two, so that the rate holds for the other's rows too."""
        steps = torch.cat([self.steps, other.steps]).unique()
        probes = torch.cat([steps, torch.tensor([torch.inf])])
        # A table with too few rows for the rate must not force a higher one on the other's rows.
        lowest = max(rate, min(self.lowest_rate, other.lowest_rate))
        ours, theirs = (
            torch.where(probes > table.steps[-1], min(table.lowest_rate, lowest), table(probes))
            for table in (self, other)
        )
        self.steps, self.p_values = steps, ours.maximum(theirs)

    def forward(self, scores: Tensor) -> Tensor:
        if torch.compiler.is_compiling():  # searchsorted does not export to ONNX
            return self.p_values[(scores[:, None] > self.steps).sum(1)]
        # NaN is above no step there, and would be above all of them here.
        return self.p_values[torch.searchsorted(self.steps, scores.nan_to_num(-torch.inf))]

    @property
    def lowest_rate(self) -> float:
        """Below this reject rate nothing would ever be rejected."""
        return float(self.p_values[-1])

    @property
    def independent_examples(self) -> int:
        return round(1 / self.lowest_rate - 1)

    def rejected_rows(self, rate: float) -> Tensor:
        """A mask of the held-out rows."""
        return self.scores > self.threshold(rate)

    def quantiles(self, rates: Tensor) -> Tensor:
        """The thresholds of these rates, interpolated between the steps."""
        return torch.from_numpy(np.interp(-rates, -self.p_values[1:], self.steps)).float()

    def threshold(self, rate: float) -> float:
        """For display: scores above this are rejected. `Pipeline.decide` compares p-values."""
        return float(self.steps[int((self.p_values[1:-1] > rate).sum())])


def _share_from_each(weights: Tensor) -> Tensor:
    """The share of the weight in each row and those after it, and then 0."""
    return torch.cat([weights.flip(0).cumsum(0).flip(0), torch.zeros(1)]) / weights.sum()
