"""Trains TF-VAEGAN on a model's stored embeddings, for as long as left-out classes call for."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from pytorch_lightning import Callback, Trainer
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from openset.errors import OpenSetError
from openset.extensions.described.generator import Generator
from openset.extensions.described.tfvaegan import CRITIC_STEPS, TfVaeGan
from openset.runtime.messages import log, percent, progress, silenced
from openset.stages.examples import Examples
from openset.vectors.geometry import balancing_weights, class_means, unit

_BATCH = 64
_CHECKS = 10


class _EachStep(Callback):
    def __init__(self, action: Callable[[int], None]) -> None:
        self._action = action

    def on_train_batch_end(
        self, trainer: Any, module: Any, outputs: Any, batch: Any, index: int
    ) -> None:
        self._action(index + 1)


class GanGenerator(Generator):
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
        count = steps * (CRITIC_STEPS + 1) * _BATCH
        draws = torch.multinomial(balancing_weights(real.labels), count, replacement=True)
        batches = DataLoader(TensorDataset(x, a), None, sampler=draws.view(steps, -1, _BATCH))

        best: dict[str, Any] = {"accuracy": -1.0}
        with (
            progress("Training TF-VAEGAN", steps) as advance,
            silenced("pytorch_lightning", "lightning_fabric"),
        ):

            def after(step: int) -> None:
                advance(1)
                due = other_classes is not None and (steps - step) % max(1, steps // _CHECKS) == 0
                if (
                    other_classes
                    and due
                    and (accuracy := self._accuracy(other_classes)) >= best["accuracy"]
                ):
                    best.update(accuracy=accuracy, step=step, state=deepcopy(network.state_dict()))

            Trainer(
                accelerator=self.device.type,
                devices=1,
                max_epochs=1,
                callbacks=[_EachStep(after)],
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
        """Per class, of naming each real row by the direction of the synthetic class means."""
        classes, truth = other_classes.labels.unique(return_inverse=True)
        synthetic = self.examples(classes)
        labels = torch.searchsorted(classes, synthetic.labels)
        means = class_means(synthetic.embeddings, labels, len(classes))
        centre = means.mean(0)
        named = ((other_classes.embeddings - centre) @ unit(means - centre).T).argmax(1)
        return float(balancing_weights(truth)[named == truth].sum())
