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

from openset.backbones.encoders import encoder_kind
from openset.choosing import auto
from openset.choosing.search import MIN_CLASSES, ROUNDS, best_of
from openset.config.merging import (
    ConfigSource,
    files_in_settings,
    make_config,
    merge_settings,
    read_yaml,
)
from openset.config.methods import FILTERS, HEADS
from openset.config.schema import AUTO_BACKBONE, Config, heads_with_published_rule
from openset.data.names import as_text
from openset.data.sample import Array, Sample
from openset.data.splits import rotating_splits
from openset.errors import OpenSetError
from openset.evaluation.ranking import RANKING_FILES, Comparison, rank, write_ranking
from openset.measuring.labelled import Evaluation, evaluate_samples, read_data
from openset.metrics.figures import compute_metrics
from openset.model.classifier import OpenSetClassifier
from openset.outputs import check_output_folder
from openset.planning.classes import class_names, find_classes
from openset.planning.preparing import backbone_search, plan_run, prepare
from openset.planning.recipe import loss_of
from openset.planning.settings import resolve_config, resolve_data
from openset.runtime.files import PATH_TYPES, StrPath
from openset.runtime.messages import counted, log, quiet
from openset.stages.examples import Examples
from openset.stages.fitting import SharedFits, fit_pipeline
from openset.stages.pipeline import Pipeline
from openset.training.launching import start_processes
from openset.training.train import finish

Splits = int | StrPath | Sequence[Sequence[str]]
_SPLITS = 3
_PERTURBED_BATCHES = 25  # 100 large images
_MAX_PERTURBED = 1000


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
) -> Comparison:
    """Rank heads and filters, or backbones, by AUROC, with some classes left out as unknowns.

    Args:
        data, config, **options: As for `train`.
        heads, filters: Each head is tried behind each filter. By default all are tried.
        backbones: Rank these instead, frozen and on the training part alone.
        splits: A number of seeded splits, lists of known classes, or a JSON file of such lists.
        output, force: A folder for `comparison.json` and its plot, and `force` as for `evaluate`.
        peers: A function that scores each split's test embeddings by other methods.

    Returns:
        The content of `comparison.json`.

    Example:
        >>> openset.compare("photos/", heads=["blend", "knn"], splits=5)["ranking"][0]["head"]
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
        comparison = _rank_backbones(data, settings, backbones, splits)
    if output is not None:
        write_ranking(comparison, Path(output))
    return comparison


def _rank_methods(
    data: Any, methods: list[Config], splits: Splits, peers: Peers | None
) -> Comparison:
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
                for method, metrics in try_methods(trial, sharing):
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
    """Heads with the same loss share a network. A linear head comes first, and trains it."""
    by_loss = defaultdict(list)
    for method in sorted(methods, key=lambda m: not HEADS.load(m.head).trains_by_gradient):
        by_loss[None if frozen else loss_of(method)].append(method)
    return list(by_loss.values())


def _make_trial(data: Any, config: Config) -> Trial:
    run = prepare(data, config, None, None, start_processes(config))
    if config.mode != "frozen":
        from openset.training.lightning.trainer import train_network

        train_network(run)
    examples, test = finish(run), read_data(run.model, data, "test", config.data_root)
    return Trial(run.model, examples, evaluate_samples(run.model, test))


@torch.no_grad()
def try_methods(trial: Trial, methods: list[Config]) -> Iterator[tuple[Config, dict[str, Any]]]:
    model, test = trial.model, trial.test
    perturbed = _perturbed(model, test.samples)
    shared: SharedFits = {}
    for method in methods:
        pipeline = Pipeline(method, replace(model.pipeline.task, trained_layer=False))
        pipeline.keep_trained_layer(model.pipeline)
        fit_pipeline(pipeline, trial.examples, shared)
        verdicts = pipeline.predict(test.embeddings)
        metrics = compute_metrics(verdicts, test.truth, model.classes)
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


def _rank_backbones(
    data: Any, settings: dict[str, Any], backbones: Sequence[str], splits: Splits | None
) -> Comparison:
    """Ranks frozen backbones on the training part, as `auto` does. The first is the baseline."""
    listed = (auto.SHORT_LIST if name == AUTO_BACKBONE else [name] for name in backbones)
    names = list(dict.fromkeys(name for some in listed for name in some))
    if not names or settings.get("mode", "frozen") not in (None, "frozen"):
        raise OpenSetError("name one or more backbones; they are compared frozen")
    # This refuses a misspelt name before the long work.
    config, *_ = [resolve_config([settings, {"mode": "frozen"}], name, None) for name in names]
    with quiet(logging.WARNING):
        all_known = config.model_copy(update={"hold_out": 0})
        run = plan_run(data, all_known, None, None, start_processes(config))

    classes = run.plan.classes
    rounds = _rounds(data, config, classes, ROUNDS if splits is None else splits)
    search = backbone_search(run.encoder, run.plan, run.embeddings, config, rounds)
    if not search.rounds:
        raise OpenSetError(
            f"comparing backbones needs {MIN_CLASSES} classes, with some examples to spare"
        )

    candidates = [search.evaluate(name) for name in names]
    log.info("%s", auto.conclusion(candidates))
    ranking = []
    for candidate in candidates:
        (figures,) = rank({(config.head, config.filter): candidate.outcome.rounds})
        gain, error = candidate.gain_over(candidates[0])
        figures |= {"gain": gain, "gain_error": error}
        figures["images_per_second"] = candidate.images_per_second
        ranking.append({"backbone": candidate.backbone, **figures})
    return {
        "splits": [[classes[label] for label in one.known] for one in search.rounds],
        "ranking": sorted(ranking, key=lambda row: -row["gain"]),
        "chosen": best_of(candidates).backbone,
    }


def _rounds(data: Any, config: Config, classes: list[str], splits: Splits) -> int | list[Array]:
    if isinstance(splits, int):
        return splits
    known_lists = [np.flatnonzero(np.isin(classes, k)) for k in class_splits(data, config, splits)]
    if not all(1 < len(known) < len(classes) for known in known_lists):
        raise OpenSetError("each split needs two known classes of the training part, and one more")
    return known_lists


def class_splits(data: Any, config: Config, splits: Splits) -> list[list[str]]:
    """Seeded splits leave out `hold_out` classes, or a third. `known` is a single split."""
    samples = encoder_kind(config).modality_kind.read_for_training(data, config)
    names, _ = class_names(samples, config)
    if not isinstance(splits, int):
        given = read_yaml(Path(splits)) if isinstance(splits, PATH_TYPES) else _as_lists(splits)
        if not (
            _is_list_of(given, list, tuple) and all(_is_list_of(known, str) for known in given)
        ):
            raise OpenSetError('splits are lists of known classes, as in [["a", "b"], ["a", "c"]]')
        return [find_classes(known, names, "splits") for known in given]
    if config.known:
        return [find_classes(config.known, names, "known")]

    n_unknown = config.hold_out or max(1, len(names) // 3)
    if splits < 1 or n_unknown >= len(names):
        raise OpenSetError(f"no {splits} splits can hold out {n_unknown} of {len(names)} classes")
    drawn = rotating_splits(len(names), n_unknown, splits, np.random.default_rng(config.seed))
    return [[names[index] for index in known] for known in drawn]


def _as_lists(splits: Any) -> Any:
    """Also from NumPy's arrays, and with classes that are numbers."""
    try:
        return [k if isinstance(k, str) else [as_text(name) for name in k] for k in splits]
    except TypeError:
        return splits


def _is_list_of(value: Any, *kinds: type) -> bool:
    is_list = isinstance(value, list | tuple) and bool(value)
    return is_list and all(isinstance(item, kinds) for item in value)
