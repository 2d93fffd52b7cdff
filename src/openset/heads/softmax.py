"""Softmax thresholding: an input is unknown when its largest probability is low.

score = log((1 - p) / p) for the largest probability p. The published rule rejects when p is under
`min_probability`.
"""

from torch import Tensor

from openset.config import SoftmaxOptions
from openset.heads.base import HeadOutput
from openset.heads.linear import LinearHead, log_odds_against


class SoftmaxHead(LinearHead):
    options_schema = SoftmaxOptions
    options: SoftmaxOptions

    def forward(self, embeddings: Tensor) -> HeadOutput:
        logits = self.known_logits(embeddings)
        probabilities = logits.softmax(1)
        return HeadOutput(
            probabilities,
            log_odds_against(logits, logits.argmax(1)),
            self.catch_all_lead(embeddings),
            probabilities.amax(1) < self.options.min_probability,
        )
