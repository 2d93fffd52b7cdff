"""`compare`: which head, filter or backbone suits this data?"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from openset.backbones.encoders import encoder_kind
from openset.choosing import auto
from openset.choosing.search import MIN_CLASSES, ROUNDS, best_of
from openset.config.merging import (
    ConfigSource,
    files_in_settings,
    make_config,
    merge_settings,
)
from openset.config.methods import FILTERS, HEADS
from openset.config.schema import AUTO_BACKBONE, Config, heads_with_published_rule
from openset.data.sample import Array, Sample
from openset.errors import OpenSetError
from openset.evaluation.journal import Journal
from openset.evaluation.protocol import ClassSplit, Splits, class_splits
from openset.evaluation.ranking import RANKING_FILES, Comparison, rank, write_ranking
from openset.evaluation.trials import Peers, make_trial, try_methods
from openset.measuring.unknowns import named_sets
from openset.outputs import check_output_folder
from openset.planning.classes import class_names
from openset.planning.preparing import backbone_search, plan_run
from openset.planning.recipe import loss_of
from openset.planning.settings import resolve_config, resolve_data
from openset.runtime.files import StrPath
from openset.runtime.messages import counted, log, quiet
from openset.training.launching import start_processes


def compare(
    data: Any,
    config: ConfigSource = None,
    *,
    heads: Sequence[str] | None = None,
    filters: Sequence[str] | None = None,
    backbones: Sequence[str] | None = None,
    splits: Splits | None = None,
    unknowns: Any = None,
    seeds: int = 1,
    output: StrPath | None = None,
    resume: bool = False,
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
            A split may also be `{"known": [...], "unknown": [...]}`.
        unknowns: Other data sets of unknowns, as for `evaluate`. Without `splits`, all the classes
            of `data` are then known.
        seeds: How often to run each split, each time with another seed.
        output, force: A folder for the results, and `force` as for `evaluate`.
        resume: Continue the interrupted comparison of this `output`.
        peers: A function that scores each split's test embeddings by other methods.

    Returns:
        The content of `comparison.json`.

    Example:
        >>> openset.compare("photos/", heads=["blend", "knn"], splits=5)["ranking"][0]["head"]
    """
    data, settings = resolve_data(data, merge_settings(config, options))
    folder, sets = None if output is None else Path(output), named_sets(unknowns)
    if folder:
        inputs = [data, config, splits, *sets.values(), *files_in_settings(settings)]
        check_output_folder(folder, RANKING_FILES, force=force, inputs=inputs)
    if seeds < 1:
        raise OpenSetError(f"each split needs at least one seed, not {seeds}")
    if backbones is not None:
        if heads or filters or sets or seeds > 1:
            raise OpenSetError(
                "compare either backbones, or heads and filters; only those take unknowns and seeds"
            )
        comparison = _rank_backbones(data, settings, backbones, splits)
        if folder:
            write_ranking(comparison, folder)
        return comparison

    methods = _methods(settings, heads, filters)
    base = resolve_config([methods[0]], None, None)
    samples = _samples_of(data, base)
    chosen = class_splits(class_names(samples, base)[0], base, splits, has_other_sets=bool(sets))
    pictures = [(str(one.name), one.label) for one in samples]
    protocol = [[method.for_file() for method in methods], chosen, seeds, [*sets], pictures]
    journal = Journal(folder, protocol, resume=resume, force=force)
    comparison = _rank_methods(data, methods, chosen, seeds, sets, peers, journal)
    if folder:
        write_ranking(comparison, folder)
    journal.close()
    return comparison


def _rank_methods(
    data: Any,
    methods: list[Config],
    splits: list[ClassSplit],
    seeds: int,
    sets: dict[str, Any],
    peers: Peers | None,
    journal: Journal,
) -> Comparison:
    base = resolve_config([methods[0]], None, None)
    networks = _by_network(methods, frozen=base.mode == "frozen")
    runs = [{"split": n % len(splits), "seed": base.seed + n} for n in range(seeds * len(splits))]

    def measure(number: int, index: int, last_epoch: Path | None) -> list[tuple[str, str, Any]]:
        split, sharing = splits[runs[number]["split"]], networks[index]
        sizes = counted(len(split.known), "known class"), counted(len(sharing), "method")
        log.info("Run %d of %d: %s, %s.", number + 1, len(runs), *sizes)
        # Warnings about the data are the same each time.
        with quiet(logging.ERROR if number or index else logging.WARNING):
            own = {"known": split.known, "hold_out": 0, "seed": runs[number]["seed"]}
            config = resolve_config([sharing[0], own], None, None)
            trial = make_trial(data, config, sets, split.unknown, last_epoch)
            rows = [(m.head, m.filter, figures) for m, figures in try_methods(trial, sharing)]
        for name, score in (peers(trial) if peers and not index else {}).items():
            verdicts = trial.test.verdicts._replace(score=score)
            rows.append((name, "none", trial.figures(verdicts, ("auroc",))))
        return rows

    results: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    for number, index in product(range(len(runs)), range(len(networks))):
        rows = journal.result_of(f"{number}-{index}", partial(measure, number, index))
        for head, name, figures in rows:
            results[head, name].append(figures)
    return {"splits": [split.known for split in splits], "runs": runs, "ranking": rank(results)}


def _samples_of(data: Any, config: Config) -> list[Sample]:
    return encoder_kind(config).modality_kind.read_for_training(data, config)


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
    listed = class_splits(class_names(_samples_of(data, config), config)[0], config, splits)
    if any(split.unknown for split in listed):
        raise OpenSetError("backbones are compared on lists of known classes alone")
    known_lists = [np.flatnonzero(np.isin(classes, split.known)) for split in listed]
    if not all(1 < len(known) < len(classes) for known in known_lists):
        raise OpenSetError("each split needs two known classes of the training part, and one more")
    return known_lists
