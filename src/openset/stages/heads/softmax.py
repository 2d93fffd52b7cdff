"""Softmax thresholding: an input is unknown when its largest probability is low.

score = log((1 - p) / p) for the largest probability p. The published rule rejects when p is under
`min_probability`.
"""

from torch import Tensor

from openset.config.options import SoftmaxOptions
from openset.stages.heads.base import HeadOutput
from openset.stages.heads.linear import LinearHead, log_odds_against


class SoftmaxHead(LinearHead):
    has_published_rule = True
    options_schema = SoftmaxOptions
    options: SoftmaxOptions

    def forward(self, embeddings: Tensor) -> HeadOutput:
        logits = self.known_logits(embeddings)
        probabilities = logits.softmax(1)
        score = log_odds_against(logits, logits.argmax(1))
        rejected = probabilities.amax(1) < self.options.min_probability
        return HeadOutput(probabilities, score, self.catch_all_lead(embeddings), rejected)
