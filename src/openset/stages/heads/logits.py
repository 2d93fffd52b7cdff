"""Two baselines on the raw logits z, which keep the strength that a softmax divides away.

The largest logit (Hendrycks et al. 2022; Vaze et al. 2022): score = -max_c z_c.
The energy (Liu et al. 2020): score = -T log sum_c exp(z_c / T).
"""

from torch import Tensor

from openset.config.options import EnergyOptions
from openset.stages.heads.base import HeadOutput
from openset.stages.heads.linear import LinearHead


class MaxLogitHead(LinearHead):
    def forward(self, embeddings: Tensor) -> HeadOutput:
        logits = self.known_logits(embeddings)
        return HeadOutput(logits.softmax(1), -logits.amax(1), self.catch_all_lead(embeddings))


class EnergyHead(LinearHead):
    options_schema = EnergyOptions
    options: EnergyOptions

    def forward(self, embeddings: Tensor) -> HeadOutput:
        logits, temperature = self.known_logits(embeddings), self.options.temperature
        score = -temperature * (logits / temperature).logsumexp(1)
        return HeadOutput(logits.softmax(1), score, self.catch_all_lead(embeddings))
