"""`calibrate --catch`: the reject rate that catches a share of unknowns, and its cost."""

import logging
import math
from typing import Any

from openset.data.sample import Sample
from openset.errors import OpenSetError
from openset.measuring.evaluation import evaluate_samples
from openset.measuring.labelled import labels_of
from openset.metrics.figures import UNKNOWN, compute_metrics
from openset.metrics.intervals import GroupedOutcomes, intervals_of
from openset.model.classifier import OpenSetClassifier
from openset.model.predictor import as_decimal
from openset.runtime.messages import counted, log, percent, quiet

_COSTLY = 0.3  # a share of knowns rejected


def rate_that_catches(model: OpenSetClassifier, samples: list[Sample], share: float) -> float:
    """The lowest rate that is expected to reject this share of further unknowns like these."""
    if not (labels_of(model, samples) == UNKNOWN).any():
        raise OpenSetError(
            "--catch needs examples of classes that the model lacks, and the data has none. "
            "Of a split folder it reads train/; name another part itself to use that"
        )
    # Unknowns alone are enough here, so `evaluate`'s warning about that does not apply.
    with quiet(logging.ERROR):
        measured = evaluate_samples(model, samples)
    if unreadable := len(measured.predictions) - len(measured.truth):
        log.warning("Skipped %s.", counted(unreadable, "unreadable input"))
    p_values = measured.verdicts.p_value[measured.truth == UNKNOWN].sort().values
    if not len(p_values):
        raise OpenSetError("none of the unknown examples is both readable and new to the model")
    # The k-th of n lies above k / (n + 1) of further ones.
    count = len(p_values)
    if (rank := math.ceil(share * (count + 1) - 1e-9)) > count:
        log.warning(
            "Catching %s needs %d unknown examples. With %d, expect about %s.",
            percent(share),
            math.ceil(share / (1 - share) - 1e-9),
            count,
            percent(count / (count + 1)),
        )
    rate = as_decimal(float(p_values[min(rank, count) - 1]))
    if rate >= 1:
        raise OpenSetError(
            f"no rate catches {percent(share)} of these unknowns without rejecting every known "
            f"input; the most is {percent(float((p_values < 1).float().mean()))}"
        )

    verdicts = model.pipeline.predict(measured.embeddings, rate)
    metrics = compute_metrics(verdicts, measured.truth, model.classes)
    outcomes = GroupedOutcomes(verdicts, measured.truth, len(model.classes), measured.groups(model))
    _report_cost(model, rate, metrics, intervals_of(outcomes, metrics))
    return rate


def _report_cost(
    model: OpenSetClassifier, rate: float, metrics: dict[str, Any], intervals: dict[str, Any]
) -> None:
    def figure(key: str) -> str:
        return "{} ({} to {})".format(*map(percent, (metrics[key], *intervals[key])))

    unknowns = counted(metrics["n_unknown"], "unknown example")
    lines = [
        f"A reject rate of {percent(rate)} catches {figure('unknown_rejected')} of the {unknowns}.",
        f"The cost: about {percent(rate)} of known inputs are rejected, where the model had "
        f"{percent(model.reject_rate)}.",
    ]
    if metrics["n_known"]:
        knowns = counted(metrics["n_known"], "new known example")
        lines.append(f"Of the data's {knowns}, it rejects {figure('known_rejected')}.")
    (log.warning if rate > _COSTLY else log.info)("%s", "\n".join(lines))
