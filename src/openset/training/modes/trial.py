"""Short training runs of one mode, and how long they and a full run will take."""

import math
import time
from copy import deepcopy
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from openset.choosing.search import Round
from openset.config.schema import Config
from openset.data.sample import Array, Checked
from openset.data.splits import Origin, Role
from openset.engine.torch_runtime import embed_checked, runtime_for
from openset.model.record import History
from openset.planning.plan import Plan
from openset.planning.preparing import Planned, Run, unfitted_model
from openset.planning.recipe import batch_size_of, epochs_of
from openset.runtime.devices import has_fast_bfloat16, memory_advice
from openset.runtime.processes import Processes
from openset.training.finetuning import fixed_in_finetuning
from openset.training.lightning.trainer import train_network
from openset.training.modes.rounds import Rounds

# A trial is this share of a full run on its images, and shows the network at most this many.
_SHARE_OF_RUN, _MAX_SEEN = 0.4, {"finetune": 2400, "scratch": 20_000}
_TRAINED_SHARE = 0.8
# Augmenting and the optimiser, as a factor; and Lightning, for each step and for each run.
_OVERHEAD, _SECONDS_PER_STEP, _SECONDS_PER_RUN = 1.2, 0.01, 2


class Trial:
    def __init__(self, config: Config, frozen: Planned, rounds: Rounds) -> None:
        """`config` is that of the full run in this mode."""
        self._rounds, self._plan = rounds, frozen.plan
        self._checked = [frozen.plan.samples[row] for row in rounds.rows]
        torch.manual_seed(config.seed)
        self._encoder = frozen.encoder.with_backbone(config, [c.sample for c in self._checked])
        self.config = config

    def placements(self, one: Round) -> Array:
        """Trains on the round's known classes, and scores its tested rows."""
        rounds, config = self._rounds, self._short_config(one)
        trains = ~one.tested
        samples = [self._samples[row] for row in np.flatnonzero(trains)]
        labels = np.searchsorted(one.known, rounds.labels[trains])
        plan = Plan(
            [self._plan.classes[label] for label in one.known],
            samples,
            labels,
            rounds.groups[trains],
            np.full(len(labels), Role.FIT),
            np.full(len(labels), Origin.TRAINING),
            None,
            [],
        )
        torch.manual_seed(config.seed)
        history = History([], backbone_trained=True)
        model = unfitted_model(config, plan, deepcopy(self._encoder), history, None)
        first = self._first_embeddings[trains] if config.mode == "finetune" else None
        train_network(Run(model, plan, first))
        processes = Processes.current()
        embeddings = model.embed_checked(self._samples, processes)
        task = replace(model.task, n_classes=len(self._plan.classes))
        return processes.run_on_first(lambda: rounds.placements(one, embeddings, config, task))

    def seconds_for_rounds(self) -> float:
        n_images, drawn = len(self._checked), self._rounds.drawn
        runs = (
            self._seconds(self._short_config(one), int((~one.tested).sum()), n_images)
            for one in drawn
        )
        return sum(runs) + self._seconds_to_start(n_images)

    def seconds_for_full_run(self) -> float:
        n_images = len(self._plan.used_rows)
        training = self._seconds(self.config, math.ceil(_TRAINED_SHARE * n_images), n_images)
        return training + self._seconds_to_start(n_images)

    def _short_config(self, one: Round) -> Config:
        n_images = int((~one.tested).sum())
        most = _MAX_SEEN[str(self.config.mode)] / n_images
        epochs = math.ceil(min(_SHARE_OF_RUN * epochs_of(self.config, n_images), most))
        training = self.config.training.model_copy(update={"epochs": epochs, "keep": "last"})
        return self.config.model_copy(update={"training": training})

    @cached_property
    def _samples(self) -> list[Checked]:
        """With their pixels at this network's size."""
        samples, share = [one.sample for one in self._checked], Processes.current().share
        modality = deepcopy(self._encoder.modality)  # checking adapts it
        checked = modality.check_for_training(samples, self.config, share, may_adapt=False)
        values = {one.sample: one.values for one in checked}
        return [replace(one, values=values.get(one.sample)) for one in self._checked]

    @cached_property
    def _first_embeddings(self) -> Tensor:
        runtime = runtime_for(self._encoder, self.config)
        return embed_checked(runtime, self._samples, runtime.open_cache(), Processes.current())

    def _seconds(self, config: Config, n_trained: int, n_embedded: int) -> float:
        forward, both = self._seconds_per_image
        seen = epochs_of(config, n_trained) * n_trained
        steps = seen / batch_size_of(config, n_trained)
        computing = (_OVERHEAD * seen * both + n_embedded * forward) / Processes.current().size
        return computing + steps * _SECONDS_PER_STEP + _SECONDS_PER_RUN

    def _seconds_to_start(self, n_images: int) -> float:
        return n_images * self._seconds_per_image[0] * (self.config.mode == "finetune")

    @cached_property
    def _seconds_per_image(self) -> tuple[float, float]:
        """Of the forward pass, and of that and the backward pass together."""
        encoder, config = deepcopy(self._encoder).train(), self.config
        if config.mode == "finetune":
            for parameter in fixed_in_finetuning(encoder, config.training.fixed_share):
                parameter.requires_grad_(False)
        size = batch_size_of(config, len(self._plan.used_rows))
        values, device = encoder.made_up_values(size).to(encoder.device), encoder.device
        timings = []
        with memory_advice(f"lower training.batch_size from {size}"):
            for _ in range(3):  # the first pass sets things up
                start = time.perf_counter()
                with torch.autocast(device.type, torch.bfloat16, has_fast_bfloat16(device)):
                    total = encoder.embed_values(values).float().sum()
                total.item()  # waits for the device
                middle = time.perf_counter()
                total.backward()
                total.item()
                timings.append((middle - start, time.perf_counter() - start))
        forward, both = np.min(timings, axis=0) / size
        return float(forward), float(both)
