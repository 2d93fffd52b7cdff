"""`compare`: which head, filter or backbone suits this data?"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from openset.config.merging import ConfigSource, files_in_settings, make_config, merge_settings
from openset.config.methods import FILTERS, HEADS
from openset.config.schema import Config, heads_with_published_rule
from openset.data.sample import Sample
from openset.errors import OpenSetError
from openset.evaluation.backbone_ranking import rank_backbones
from openset.evaluation.class_splits import Splits, class_splits
from openset.evaluation.ranking import RANKING_FILES, rank, write_ranking
from openset.measuring.evaluation import Evaluation, evaluate_samples
from openset.measuring.labelled import read_data
from openset.metrics.figures import compute_metrics
from openset.model.classifier import OpenSetClassifier
from openset.outputs import check_output_folder
from openset.planning.preparing import prepare
from openset.planning.settings import resolve_config, resolve_data
from openset.runtime.files import StrPath
from openset.runtime.messages import counted, log, quiet
from openset.stages.examples import Examples
from openset.stages.fitting import SharedFits, fit_pipeline
from openset.stages.heads.linear import LinearHead
from openset.stages.pipeline import Pipeline
from openset.training.finish import finish
from openset.training.lightning.trainer import start_processes, train_network

_SPLITS = 3
_NUDGED_BATCHES = 25  # 100 large images
_MAX_NUDGED = 1000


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
    backbones: Sequence[str] | None = None,
    splits: Splits | None = None,
    output: StrPath | None = None,
    peers: Peers | None = None,
    force: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Rank each head with each filter by AUROC, over splits of the classes into known and not.

    `splits` is a number of seeded splits, lists of known classes, or a JSON file of such lists.
    With `backbones`, those are ranked instead, on the training part alone.
    """
    data, settings = resolve_data(data, merge_settings(config, options))
    if output is not None:
        inputs = [data, config, splits, *files_in_settings(settings)]
        check_output_folder(Path(output), RANKING_FILES, force=force, inputs=inputs)
    if backbones is None:
        methods = _methods(settings, heads, filters)
        comparison = _rank_methods(data, methods, _SPLITS if splits is None else splits, peers)
    elif heads or filters:
        raise OpenSetError("compare either backbones, or heads and filters")
    else:
        comparison = rank_backbones(data, settings, backbones, splits)
    if output is not None:
        write_ranking(comparison, Path(output))
    return comparison


def _rank_methods(
    data: Any, methods: list[Config], splits: Splits, peers: Peers | None
) -> dict[str, Any]:
    base = resolve_config([methods[0]], None, None)
    known_lists = class_splits(data, base, splits)

    results: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    for number, known in enumerate(known_lists, start=1):
        for index, sharing in enumerate(_by_network(methods, frozen=base.mode == "frozen")):
            sizes = counted(len(known), "known class"), counted(len(sharing), "method")
            log.info("Split %d of %d: %s, %s.", number, len(known_lists), *sizes)
            # Warnings about the data are the same each time.
            with quiet(logging.WARNING if number == 1 and not index else logging.ERROR):
                split = {"known": known, "hold_out": 0, "seed": base.seed + number - 1}
                trial = _make_trial(data, resolve_config([sharing[0], split], None, None))
                for method, metrics in _try_methods(trial, sharing):
                    results[method.head, method.filter].append(metrics)
            for name, score in (peers(trial) if peers and not index else {}).items():
                verdicts = trial.test.verdicts._replace(score=score)
                auroc = compute_metrics(verdicts, trial.test.truth, trial.model.classes)["auroc"]
                results[name, "none"].append({"auroc": auroc})

    return {"splits": known_lists, "ranking": rank(results)}


def _methods(
    settings: dict[str, Any], heads: Sequence[str] | None, filters: Sequence[str] | None
) -> list[Config]:
    threshold = settings.get("threshold", "calibrated")
    if heads is None:
        heads = HEADS.names if threshold == "calibrated" else heads_with_published_rule()
    if filters is None:
        filters = FILTERS.names if threshold == "calibrated" else ["none"]
        filters = [settings["filter"]] if "filter" in settings else filters
    pairs = dict.fromkeys((head, name) for head in heads for name in filters)
    return [make_config(settings, {"head": head, "filter": name}) for head, name in pairs]


def _by_network(methods: list[Config], *, frozen: bool) -> list[list[Config]]:
    """Heads with the same loss share a network. The first, which trains it, has a linear layer."""
    by_loss = defaultdict(list)
    for method in sorted(methods, key=lambda m: not HEADS.load(m.head).trains_by_gradient):
        loss = getattr(HEADS.load(method.head), "loss", LinearHead.loss)
        by_loss[None if frozen else loss].append(method)
    return list(by_loss.values())


def _make_trial(data: Any, config: Config) -> Trial:
    run = prepare(data, config, None, None, start_processes(config))
    if config.mode != "frozen":
        train_network(run)
    examples, test = finish(run), read_data(run.model, data, "test", config.data_root)
    return Trial(run.model, examples, evaluate_samples(run.model, test))


@torch.no_grad()
def _try_methods(trial: Trial, methods: list[Config]) -> Iterator[tuple[Config, dict[str, Any]]]:
    model, test = trial.model, trial.test
    nudged = _nudged(model, test.samples)
    shared: SharedFits = {}
    for method in methods:
        pipeline = Pipeline(method, replace(model.pipeline.task, trained_layer=False))
        pipeline.keep_trained_layer(model.pipeline)
        fit_pipeline(pipeline, trial.examples, shared)
        verdicts = pipeline.predict(test.embeddings)
        metrics = compute_metrics(verdicts, test.truth, model.classes)
        if nudged:
            rows, embeddings = nudged
            flipped = verdicts.take(rows).answers != pipeline.predict(embeddings).answers
            metrics["pixel_flips"] = float(flipped.float().mean())
        yield method, metrics


def _nudged(model: OpenSetClassifier, samples: list[Sample]) -> tuple[Tensor, Tensor] | None:
    """Some images' rows, and their embeddings with one pixel set as far off as it can be."""
    if not model.encoder.has_network:
        return None
    rng, changed = np.random.default_rng(model.config.seed), []
    most = min(_MAX_NUDGED, _NUDGED_BATCHES * model.modality.batch_size)
    rows = rng.permutation(len(samples))[:most]
    for row in rows:
        pixels = model.modality.read(samples[row]).copy()
        y, x = rng.integers(len(pixels), size=2)
        pixels[y, x] = np.where(pixels[y, x] < 128, 255, 0)
        changed.append(samples[row].with_values(pixels))
    return torch.from_numpy(rows), model.embed_checked(changed)
