"""TF-VAEGAN (Narayan et al. 2020): a VAE-GAN with a semantic decoder that feeds back into it.

x is an embedding scaled to [0, 1], and a is its class's semantic vector.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import LambdaCallback
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from openset.config.options import DescribeOptions
from openset.errors import OpenSetError
from openset.extensions.described.generator import Generator
from openset.extensions.described.naming import SLOPE, SemanticDecoder
from openset.runtime.messages import log, percent, progress, silenced
from openset.stages.examples import Examples
from openset.vectors.geometry import balancing_weights, class_means, unit

_CRITIC_STEPS = 5
_GRADIENT_PENALTY = 10
_CRITIC_WEIGHT = 10  # gamma
_DECODER_WEIGHT = 0.01  # beta
_BATCH = 64
_CHECKS = 10


def _dense(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.LeakyReLU(SLOPE))


class TfVaeGan(LightningModule):
    """A batch is x and a, each stacked `_CRITIC_STEPS` + 1 deep: one slice for every update."""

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
        total = self._critic_score(between, a).sum()
        (slope,) = torch.autograd.grad(total, between, create_graph=True)
        penalty: Tensor = (slope.norm(dim=1) - 1).square().mean()
        gap = self._critic_score(fake, a).mean() - self._critic_score(x, a).mean()
        return gap + _GRADIENT_PENALTY * penalty

    def decoder_loss(self, x: Tensor, a: Tensor) -> Tensor:
        return functional.l1_loss(self.decoder(x)[1], a, reduction="sum") / len(x)

    def generator_loss(self, x: Tensor, a: Tensor) -> Tensor:
        mean, log_variance = self.encoder(torch.cat([2 * x - 1, a], dim=1)).chunk(2, dim=1)
        divergence: Tensor = (mean.square() + log_variance.exp() - log_variance - 1).sum() / 2
        rebuilt = self(mean + (log_variance / 2).exp() * torch.randn_like(mean), a)
        rebuilding = functional.binary_cross_entropy_with_logits(rebuilt, x, reduction="sum")
        fake = self(torch.randn_like(a), a).sigmoid()
        adversarial = -_CRITIC_WEIGHT * self._critic_score(fake, a).mean()
        loss: Tensor = (divergence + rebuilding) / len(x) + adversarial
        return loss + _DECODER_WEIGHT * self.decoder_loss(fake, a)

    def _critic_score(self, x: Tensor, a: Tensor) -> Tensor:
        score: Tensor = self.critic(torch.cat([2 * x - 1, a * a.shape[1] ** 0.5], dim=1))
        return score

    def _update(self, optimiser: Any, loss: Tensor) -> None:
        optimiser.zero_grad()
        self.manual_backward(loss, inputs=optimiser.param_groups[0]["params"])
        optimiser.step()


class GanGenerator(Generator):
    """Trains on a model's stored embeddings. Left-out classes choose the number of steps."""

    rehearsals = 2  # the first chooses the number of steps, and so does better than can be expected
    _steps: int | None = None

    def fit(self, real: Examples, other_classes: Examples | None = None) -> None:
        options = self.config.describe
        steps = self._steps or options.steps
        other_classes = None if self._steps else other_classes
        sizes = real.embeddings.shape[1], self.semantics.shape[1]
        network = self._network = TfVaeGan(*sizes, options)
        network.decoder.fit_range(real.embeddings)
        x, a = network.decoder.scaled(real.embeddings), self.semantics[real.labels]
        network.generator_output.bias.data = x.mean(0).logit(1e-3)
        count = steps * (_CRITIC_STEPS + 1) * _BATCH
        draws = torch.multinomial(balancing_weights(real.labels), count, replacement=True)
        batches = DataLoader(TensorDataset(x, a), None, sampler=draws.view(steps, -1, _BATCH))

        best: dict[str, Any] = {"accuracy": -1.0}

        def after_batch(trainer: Any, module: Any, outputs: Any, batch: Any, index: int) -> None:
            advance(1)
            if other_classes and (steps - index - 1) % max(1, steps // _CHECKS) == 0:
                accuracy = self._accuracy(other_classes)
                if accuracy >= best["accuracy"]:
                    state = deepcopy(network.state_dict())
                    best.update(accuracy=accuracy, step=index + 1, state=state)

        with (
            progress("Training TF-VAEGAN", steps) as advance,
            silenced("pytorch_lightning", "lightning_fabric"),
        ):
            Trainer(
                accelerator=self.device.type,
                devices=1,
                max_epochs=1,
                callbacks=[LambdaCallback(on_train_batch_end=after_batch)],
                plugins=[LightningEnvironment()],
                logger=False,
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_model_summary=False,
            ).fit(network, batches)
        if not all(weights.isfinite().all() for weights in network.parameters()):
            raise OpenSetError("TF-VAEGAN diverged; lower describe.learning_rate")
        if "state" in best:
            network.load_state_dict(best["state"])
            self._steps = best["step"]
            figures = percent(best["accuracy"]), self._steps
            log.info("Left-out classes were named best (%s) after %d steps.", *figures)
        self.decoder = network.cpu().decoder

    def draw(self, labels: Tensor) -> Tensor:
        network = self._network
        a = self.semantics[labels].to(network.device)
        x: Tensor = network(torch.randn_like(a), a).sigmoid()
        return (network.decoder.low + x * network.decoder.span).cpu()

    def _accuracy(self, other_classes: Examples) -> float:
        """The balanced accuracy of naming real rows by the directions of the synthetic means."""
        classes, truth = other_classes.labels.unique(return_inverse=True)
        synthetic = self.examples(classes)
        labels = torch.searchsorted(classes, synthetic.labels)
        means = class_means(synthetic.embeddings, labels, len(classes))
        centre = means.mean(0)
        named = ((other_classes.embeddings - centre) @ unit(means - centre).T).argmax(1)
        return float(balancing_weights(truth)[named == truth].sum())
