"""One network on one split, and the figures of each head and filter on it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from openset.config.schema import Config
from openset.data.names import in_order
from openset.data.sample import Array, Sample
from openset.measuring.labelled import Evaluation, evaluate_samples, labels_of, read_data
from openset.measuring.unknowns import FIGURES, OtherSets, metrics_of_rows
from openset.metrics.figures import OVERALL, UNKNOWN, compute_metrics
from openset.metrics.openness import sweep_openness
from openset.model.classifier import OpenSetClassifier
from openset.model.file import read_checkpoint
from openset.planning.classes import find_classes
from openset.planning.preparing import prepare
from openset.stages.examples import Examples
from openset.stages.fitting import SharedFits, fit_pipeline
from openset.stages.pipeline import Pipeline, Verdicts
from openset.training.launching import start_processes
from openset.training.resuming import take_up
from openset.training.train import finish

_PERTURBED_BATCHES = 25  # 100 large images
_MAX_PERTURBED = 1000


@dataclass
class Trial:
    """With everything embedded."""

    model: OpenSetClassifier
    examples: Examples
    test: Evaluation
    rows_by_set: dict[str, Array] = field(default_factory=dict)  # as `OtherSets` gives them

    def figures(self, verdicts: Verdicts, keys: tuple[str, ...] = OVERALL) -> dict[str, Any]:
        """On all the test inputs, and against each set of unknowns."""
        given = verdicts, self.test.truth, self.model.classes
        by_set = {name: metrics_of_rows(*given, rows) for name, rows in self.rows_by_set.items()}
        of_set, metrics = [key for key in keys if key in FIGURES], compute_metrics(*given)
        unknowns = {name: {key: own[key] for key in of_set} for name, own in by_set.items()}
        return {key: metrics[key] for key in keys} | {"unknowns": unknowns}


# Scores of other methods for a trial's test embeddings, by name, higher for more unknown.
Peers = Callable[[Trial], Mapping[str, Tensor]]


def make_trial(
    data: Any,
    config: Config,
    sets: Mapping[str, Any],
    unknown: list[str] | None,
    last_epoch: Path | None,
) -> Trial:
    """The `unknown` classes are those of the other `sets`, or of the data if there are none."""
    run = prepare(data, config, None, None, start_processes(config))
    # Before the long work, since a name may be wrong.
    test, others = (
        read_data(run.model, data, "test", config.data_root),
        OtherSets(run.model, sets, config.data_root),
    )
    if unknown is not None:
        present = others.classes if sets else in_order(one.label for one in test)
        unknown = find_classes(unknown, present, "splits")
        pairs = zip(test, labels_of(run.model, test).tolist(), strict=True)
        test = [s for s, label in pairs if label != UNKNOWN or (not sets and s.label in unknown)]
    if config.mode != "frozen":
        from openset.training.lightning.trainer import train_network

        if resume_from := last_epoch if last_epoch and last_epoch.exists() else None:
            take_up(run, read_checkpoint(resume_from))
        train_network(run, (), last_epoch, resume_from)
    examples = finish(run)
    measured = evaluate_samples(run.model, test + others.samples(unknown))
    return Trial(run.model, examples, measured, others.rows_by_set(measured))


@torch.no_grad()
def try_methods(trial: Trial, methods: list[Config]) -> Iterator[tuple[Config, dict[str, Any]]]:
    model, test = trial.model, trial.test
    perturbed = _perturbed(model, test.samples)
    labels = [sample.label for sample in test.samples]
    shared: SharedFits = {}
    for method in methods:
        pipeline = Pipeline(method, replace(model.pipeline.task, trained_layer=False))
        pipeline.keep_trained_layer(model.pipeline)
        for name, stage in pipeline.post_processors.items():
            stage.take_over(model.pipeline.post_processors[name])
        fit_pipeline(pipeline, trial.examples, shared)
        verdicts = pipeline.predict(test.embeddings)
        metrics = trial.figures(verdicts)
        metrics["openness"] = sweep_openness(verdicts, test.truth, labels, len(model.classes))
        if perturbed:
            rows, embeddings = perturbed
            flipped = verdicts.take(rows).answers != pipeline.predict(embeddings).answers
            metrics["pixel_flips"] = float(flipped.float().mean())
        yield method, metrics


def _perturbed(model: OpenSetClassifier, samples: list[Sample]) -> tuple[Tensor, Tensor] | None:
    """The rows of some images, and their embeddings after one pixel gets its farthest colour."""
    if not model.encoder.has_network:
        return None
    rng, changed = np.random.default_rng(model.config.seed), []
    most = min(_MAX_PERTURBED, _PERTURBED_BATCHES * model.modality.batch_size)
    rows = rng.permutation(len(samples))[:most]
    for row in rows:
        pixels = model.modality.read(samples[row]).copy()
        y, x = rng.integers(len(pixels), size=2)
        pixels[y, x] = np.where(pixels[y, x] < 128, 255, 0)
        changed.append(samples[row].with_values(pixels))
    return torch.from_numpy(rows), model.embed_checked(changed)
