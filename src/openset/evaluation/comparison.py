"""`compare`: which head and filter suit this data?"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from openset.classifier import OpenSetClassifier
from openset.config import PUBLISHED_HEADS, Config
from openset.data.images import read_pixels
from openset.data.sample import Sample
from openset.embedding import embed
from openset.evaluation.class_splits import Splits, class_splits
from openset.evaluation.evaluation import Evaluation, evaluate_samples
from openset.evaluation.metrics import compute_metrics
from openset.evaluation.ranking import RANKING_FILES, rank, write_ranking
from openset.examples import Examples
from openset.files import StrPath, check_output_folder
from openset.fitting import FittedStages, fit_pipeline
from openset.heads.linear import LinearHead, share_linear_layer
from openset.messages import counted, log, quiet
from openset.pipeline import Pipeline
from openset.registry import FILTERS, HEADS
from openset.settings import ConfigSource, make_config, merge_settings
from openset.training.module import OpenSetModule
from openset.training.run import fit_module
from openset.training.start import settle_config
from openset.training.tabular import with_array_label

_POKED_IMAGES = 100


@dataclass
class Trial:
    """One network on one split, with everything embedded."""

    model: OpenSetClassifier
    examples: Examples
    test: Evaluation


# Scores of other methods for a trial's test embeddings, by name, higher for more unknown.
Peers = Callable[[Trial], Mapping[str, Tensor]]


def compare(
    data: Any,
    config: ConfigSource = None,
    *,
    heads: Sequence[str] | None = None,
    filters: Sequence[str] | None = None,
    splits: Splits = 3,
    output: StrPath | None = None,
    peers: Peers | None = None,
    force: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Rank each head with each filter by AUROC, over splits of the classes into known and not.

    `splits` is a number of seeded splits, lists of known classes, or a JSON file of such lists.
    """
    if output is not None:
        check_output_folder(Path(output), force=force, own_files=RANKING_FILES)
    settings = merge_settings(with_array_label(data, config), options)
    methods = _methods(settings, heads, filters)
    base = settle_config([methods[0]], None, None)
    known_lists = class_splits(data, base, splits)

    results: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    for number, known in enumerate(known_lists, start=1):
        for index, sharing in enumerate(_by_network(methods, frozen=base.mode == "frozen")):
            log.info(
                "Split %d of %d: %s, %s.",
                number,
                len(known_lists),
                counted(len(known), "known class"),
                counted(len(sharing), "method"),
            )
            # Warnings about the data are the same each time.
            with quiet(logging.WARNING if number == 1 and not index else logging.ERROR):
                module = OpenSetModule(
                    sharing[0], known=known, hold_out=0, seed=base.seed + number - 1
                )
                fit_module(module, data)
                test_samples = module.model.read_data(data, "test", base.data_root)
                trial = Trial(
                    module.model, module.examples, evaluate_samples(module.model, test_samples)
                )
                for method, metrics in _try_methods(trial, sharing):
                    results[method.head, method.filter].append(metrics)
            for name, score in (peers(trial) if peers and not index else {}).items():
                verdicts = trial.test.verdicts._replace(score=score)
                auroc = compute_metrics(verdicts, trial.test.truth, trial.model.classes)["auroc"]
                results[name, "none"].append({"auroc": auroc})

    comparison = {"splits": known_lists, "ranking": rank(results)}
    if output is not None:
        write_ranking(comparison, Path(output))
    return comparison


def _methods(
    settings: dict[str, Any], heads: Sequence[str] | None, filters: Sequence[str] | None
) -> list[Config]:
    threshold = settings.get("threshold", "calibrated")
    if heads is None:
        heads = HEADS.names if threshold == "calibrated" else PUBLISHED_HEADS
    if filters is None:
        filters = FILTERS.names if threshold == "calibrated" else ["none"]
        filters = [settings["filter"]] if "filter" in settings else filters
    pairs = dict.fromkeys((head, name) for head in heads for name in filters)
    return [make_config(settings, {"head": head, "filter": name}) for head, name in pairs]


def _by_network(methods: list[Config], *, frozen: bool) -> list[list[Config]]:
    """Heads with the same loss share a network. The first, which trains it, has a linear layer."""
    by_loss = defaultdict(list)
    for method in sorted(methods, key=lambda m: not issubclass(HEADS.load(m.head), LinearHead)):
        by_loss[
            None if frozen else getattr(HEADS.load(method.head), "loss", LinearHead.loss)
        ].append(method)
    return list(by_loss.values())


@torch.no_grad()
def _try_methods(trial: Trial, methods: list[Config]) -> Iterator[tuple[Config, dict[str, Any]]]:
    model, test = trial.model, trial.test
    poked = None if model.columns else _with_one_pixel_changed(model, test.samples)
    fitted: FittedStages = {}
    for method in methods:
        pipeline = Pipeline(method, model.pipeline.task)
        if model.config.mode != "frozen":
            share_linear_layer(model.pipeline.head, pipeline.head)
        fit_pipeline(pipeline, trial.examples, fitted)
        verdicts = pipeline.judge(test.embeddings)
        metrics = compute_metrics(verdicts, test.truth, model.classes)
        if poked:
            rows, embeddings = poked
            flipped = verdicts.take(rows).answers != pipeline.judge(embeddings).answers
            metrics["pixel_flips"] = float(flipped.float().mean())
        yield method, metrics


def _with_one_pixel_changed(
    model: OpenSetClassifier, samples: list[Sample]
) -> tuple[Tensor, Tensor]:
    """Some rows, and their embeddings once a random input pixel is as far from itself as can be."""
    rng = np.random.default_rng(model.config.seed)
    rows, changed = rng.permutation(len(samples))[:_POKED_IMAGES], []
    for row in rows:
        pixels = read_pixels(samples[row].source, model.preprocessing).copy()
        y, x = rng.integers(len(pixels), size=2)
        pixels[y, x] = np.where(pixels[y, x] < 128, 255, 0)
        changed.append(replace(samples[row], source=pixels))
    return torch.from_numpy(rows), embed(model.encoder, changed, model.config).complete(changed)
