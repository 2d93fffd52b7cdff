"""TF-VAEGAN (Narayan et al. 2020): a VAE-GAN with a semantic decoder that feeds back into it.

x is an embedding scaled to [0, 1], and a is its class's semantic vector.
"""

from collections.abc import Sequence
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.nn import functional

from openset.config.options import DescribeOptions
from openset.extensions.described.naming import SLOPE, SemanticDecoder

CRITIC_STEPS = 5
_GRADIENT_PENALTY = 10
_CRITIC_WEIGHT = 10  # gamma
_DECODER_WEIGHT = 0.01  # beta


def _dense(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.LeakyReLU(SLOPE))


class TfVaeGan(LightningModule):
    """A batch is x and a, each stacked `CRITIC_STEPS` + 1 deep: one slice for every update."""

    def __init__(self, n_features: int, n_semantic: int, options: DescribeOptions) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.options = options
        hidden, code = options.hidden, n_semantic
        entry = _dense(n_features + n_semantic, hidden)
        self.encoder = nn.Sequential(entry, nn.Linear(hidden, 2 * code))
        self.generator_hidden = _dense(code + n_semantic, hidden)
        self.generator_output = nn.Linear(hidden, n_features)
        self.critic = nn.Sequential(_dense(n_features + n_semantic, hidden), nn.Linear(hidden, 1))
        self.decoder = SemanticDecoder(n_features, hidden, n_semantic)
        self.feedback = nn.Sequential(_dense(hidden, hidden), _dense(hidden, hidden))

    def forward(self, code: Tensor, a: Tensor) -> Tensor:
        """The logits of a synthetic x: generated, decoded, and generated again with feedback."""
        # A unit vector's entries are far smaller than the code's, and would be lost beside them.
        hidden = self.generator_hidden(torch.cat([code, a * a.shape[1] ** 0.5], dim=1))
        if self.options.feedback:
            decoded, _ = self.decoder(self.generator_output(hidden).sigmoid())
            hidden = hidden + self.options.feedback * self.feedback(decoded)
        logits: Tensor = self.generator_output(hidden)
        return logits

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        generating = self.encoder, self.generator_hidden, self.generator_output, self.feedback
        players = [self.critic, self.decoder, nn.ModuleList(generating)]
        rate, betas = self.options.learning_rate, (0.5, 0.999)
        return [torch.optim.Adam(one.parameters(), rate, betas, fused=True) for one in players]

    def training_step(self, batch: Sequence[Tensor], batch_idx: int) -> None:
        optimisers: Any = self.optimizers()
        for_critic, for_decoder, for_generator = optimisers
        *critic_batches, (x, a) = zip(*batch, strict=True)
        for real, semantic in critic_batches:
            self._update(for_critic, self.critic_loss(real, semantic))
        self._update(for_decoder, self.decoder_loss(x, a))
        self._update(for_generator, self.generator_loss(x, a))

    def critic_loss(self, x: Tensor, a: Tensor) -> Tensor:
        with torch.no_grad():
            fake = self(torch.randn_like(a), a).sigmoid()
        between = torch.lerp(x, fake, torch.rand_like(x[:, :1])).requires_grad_()
        criticism = self._criticise(between, a).sum()
        (slope,) = torch.autograd.grad(criticism, between, create_graph=True)
        penalty: Tensor = (slope.norm(dim=1) - 1).square().mean()
        gap = self._criticise(fake, a).mean() - self._criticise(x, a).mean()
        return gap + _GRADIENT_PENALTY * penalty

    def decoder_loss(self, x: Tensor, a: Tensor) -> Tensor:
        return functional.l1_loss(self.decoder(x)[1], a, reduction="sum") / len(x)

    def generator_loss(self, x: Tensor, a: Tensor) -> Tensor:
        mean, log_variance = self.encoder(torch.cat([2 * x - 1, a], dim=1)).chunk(2, dim=1)
        divergence: Tensor = (mean.square() + log_variance.exp() - log_variance - 1).sum() / 2
        rebuilt = self(mean + (log_variance / 2).exp() * torch.randn_like(mean), a)
        rebuilding = functional.binary_cross_entropy_with_logits(rebuilt, x, reduction="sum")
        fake = self(torch.randn_like(a), a).sigmoid()
        adversarial = -_CRITIC_WEIGHT * self._criticise(fake, a).mean()
        loss: Tensor = (divergence + rebuilding) / len(x) + adversarial
        return loss + _DECODER_WEIGHT * self.decoder_loss(fake, a)

    def _criticise(self, x: Tensor, a: Tensor) -> Tensor:
        verdict: Tensor = self.critic(torch.cat([2 * x - 1, a * a.shape[1] ** 0.5], dim=1))
        return verdict

    def _update(self, optimiser: Any, loss: Tensor) -> None:
        optimiser.zero_grad()
        self.manual_backward(loss, inputs=optimiser.param_groups[0]["params"])
        optimiser.step()
