"""`compare --backbones`: the ranking behind `--backbone auto`, for any backbones."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from openset.choosing import auto
from openset.choosing.search import MIN_CLASSES, ROUNDS, best_of
from openset.config.schema import AUTO_BACKBONE, Config
from openset.data.sample import Array
from openset.errors import OpenSetError
from openset.evaluation.class_splits import Splits, class_splits
from openset.evaluation.ranking import rank
from openset.planning.preparing import backbone_search, prepare
from openset.planning.settings import resolve_config
from openset.runtime.messages import log, quiet
from openset.training.lightning.trainer import start_processes


def rank_backbones(
    data: Any, settings: dict[str, Any], backbones: Sequence[str], splits: Splits | None
) -> dict[str, Any]:
    """Frozen, on the training part alone. The others are measured against the first."""
    listed = (auto.SHORT_LIST if name == AUTO_BACKBONE else [name] for name in backbones)
    names = list(dict.fromkeys(name for some in listed for name in some))
    if not names or settings.get("mode", "frozen") not in (None, "frozen"):
        raise OpenSetError("name one or more backbones; they are compared frozen")
    # This refuses a misspelt name before the long work.
    config, *_ = [resolve_config([settings, {"mode": "frozen"}], name, None) for name in names]
    with quiet(logging.WARNING):
        all_known = config.model_copy(update={"hold_out": 0})
        run = prepare(data, all_known, None, None, start_processes(config))

    classes = run.plan.classes
    rounds = _rounds(data, config, classes, ROUNDS if splits is None else splits)
    search = backbone_search(run.model.encoder, run.plan, run.first_embeddings, config, rounds)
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
        extra = {
            "gain": gain,
            "gain_error": error,
            "images_per_second": candidate.images_per_second,
        }
        ranking.append({"backbone": candidate.backbone, **figures, **extra})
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
