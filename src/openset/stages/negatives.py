"""Lets the negatives raise the score of every input that leans their way."""

from dataclasses import dataclass

from torch import Tensor

from openset.stages.stage import Fitted


@dataclass(frozen=True)
class LeadTuning:
    """Chosen on the training images of Grocery, the signs, ETH-80 and CIFAR-10.

    A larger weight gained more on the negatives' own classes, and lost on other unknowns.
    """

    weight: float = 1.5
    half_weight_groups: int = 10


TUNED = LeadTuning()


class LeadWeight(Fitted):
    """How much of the catch-all's lead is added to the head's score. Empty for none.

    The catch-all seldom wins on an unknown that is only somewhat like the negatives, but it comes
    nearer to winning than on a known input.
    """

    weight: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.declare("weight", optional=True)

    def fit(self, scores: Tensor, leads: Tensor, n_groups: int) -> None:
        """From held-out known rows, and the number of independent negatives."""
        if len(leads) > 1 and (spread := leads.std()) > 0:
            share = n_groups / (n_groups + TUNED.half_weight_groups)
            self.weight = (TUNED.weight * share * scores.std() / spread)[None]

    def forward(self, scores: Tensor, leads: Tensor | None) -> Tensor:
        return scores if leads is None or not len(self.weight) else scores + self.weight * leads
