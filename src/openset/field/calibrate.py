"""`calibrate`: adapts a model to known images from the field, or gives it another reject rate."""

import logging
import math
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import torch

from openset.config.merging import make_config
from openset.config.schema import Config
from openset.data.names import in_order
from openset.data.sample import Sample
from openset.data.splits import Origin, Role
from openset.errors import OpenSetError
from openset.field.class_rates import by_class, rates_for_precision, require_examples
from openset.measuring.labelled import evaluate_samples, labels_of, read_data
from openset.metrics.figures import UNKNOWN, compute_metrics
from openset.metrics.intervals import GroupedOutcomes, intervals_of
from openset.model.classifier import OpenSetClassifier, load_classifier
from openset.model.predictor import as_decimal
from openset.reports.summary import report_calibration, report_outlook
from openset.runtime.files import StrPath
from openset.runtime.messages import counted, listing, log, percent, quiet
from openset.updating.changes import changes_between, in_words, parents_verdicts
from openset.updating.new_examples import new_examples, new_samples
from openset.updating.refitting import (
    apply_class_rates,
    calibrate_again,
    fit_again,
    record_descent,
    unfitted_copy,
)

_COSTLY = 0.3  # a higher reject rate gets a warning


def calibrate(
    model: OpenSetClassifier | StrPath,
    data: Any = None,
    *,
    reject_rate: float | None = None,
    class_rates: Mapping[str, float | None] | None = None,
    catch: float | None = None,
    precision: Mapping[str, float] | None = None,
    threshold_only: bool = False,
    device: str = "auto",
    data_root: StrPath = "data",
) -> OpenSetClassifier:
    """Adapt a model to the place where it is used, or give it another reject rate.

    Args:
        model: A model, or its `.ckpt` file. It is not changed.
        data: New labelled inputs from that place, as for `train`. The copy keeps its reject rate
            on inputs like these, and is fitted on those of known classes too.
        reject_rate: The new share of known inputs that may be rejected.
        class_rates: A reject rate for each of these classes alone. None takes a class's away.
        precision: Only find each of these classes' rate, so that this share of the inputs in `data`
            that get its name are right.
        catch: Only find the rate that rejects this share of the unknowns in `data`.
        threshold_only: Set the threshold on `data`, and fit nothing.
        device, data_root: As for `evaluate`.

    Returns:
        A copy of the model with the new threshold.

    Example:
        >>> openset.calibrate("model.ckpt", "field-photos/").save("field.ckpt")
    """
    if catch is not None and (data is None or reject_rate is not None):
        raise OpenSetError("--catch finds the reject rate, so it takes DATA and no --reject-rate")
    if catch is not None and not 0 < catch < 1:
        raise OpenSetError(f"the share to catch lies between 0 and 1, such as 0.9; not {catch}")
    if precision and (data is None or catch is not None):
        raise OpenSetError("--precision finds a class's rate, so it takes DATA and no --catch")
    if not all(isinstance(share, float) and 0 < share < 1 for share in (precision or {}).values()):
        raise OpenSetError("a precision lies between 0 and 1, such as 0.95")
    if data is None and reject_rate is None and not class_rates:
        raise OpenSetError("give DATA from the field, another --reject-rate, or a --class-rate")
    old = deepcopy(load_classifier(model, device=device))
    parent, rate = old.id, {} if reject_rate is None else {"reject_rate": reject_rate}
    asked, wanted = (
        by_class(old, class_rates or {}, "--class-rate"),
        by_class(old, precision or {}, "--precision"),
    )
    rates = {name: own for name, own in (old.config.class_rates | asked).items() if own is not None}
    settings = old.config.model_dump() | {"class_rates": rates, "threshold": "calibrated"}
    config = make_config(settings, rate)

    if data is not None and catch is None and not wanted:
        new = _adapted(old, config, data, Path(data_root), threshold_only=threshold_only)
        require_examples(new, {name: config.class_rates.get(name) for name in asked})
        record_descent(new, parent, "calibrate")
        return new
    new = _with_config(old, config)
    require_examples(new, {name: config.class_rates.get(name) for name in asked})
    if data is not None:
        samples = read_data(new, data, "train", data_root)
        found: dict[str, Any] = (
            {"class_rates": rates_for_precision(new, samples, wanted)}
            if catch is None
            else {"reject_rate": _rate_that_catches(new, samples, catch)}
        )
        new = _with_config(new, make_config(config.model_dump(), found))
    report_calibration(new)
    if data is None:
        report_outlook(new)
    flags = {"catch": catch, "precision": wanted, "class-rate": asked, "reject-rate": True}
    record_descent(new, parent, f"calibrate --{next(flag for flag in flags if flags[flag])}")
    return new


def _with_config(old: OpenSetClassifier, config: Config) -> OpenSetClassifier:
    if not old.task.published:
        old.pipeline.config = config
        apply_class_rates(old, old.stored)
        return old
    # A head is fitted differently for its published rule than for a calibrated threshold.
    new = unfitted_copy(old, config)
    new.pipeline.keep_trained_layer(old.pipeline)
    with quiet():
        fit_again(new, new.examples)
    return new


def _adapted(
    old: OpenSetClassifier, config: Config, data: Any, data_root: Path, *, threshold_only: bool
) -> OpenSetClassifier:
    role = Role.CALIBRATE if threshold_only else Role.CROSS
    checked = new_samples(old, _known_samples(old, data, data_root), role)
    given, refits = [one.sample for one in checked], old.task.published or not threshold_only
    new = unfitted_copy(old, config) if refits else deepcopy(old)
    field = new_examples(new, checked, Origin.FIELD, role)
    verdicts = parents_verdicts(old, new, list(compress(given, field.used)), field.embeddings)
    if not (field.roles & Role.CALIBRATE).any():
        raise OpenSetError(
            "every example is of a group that the backbone was trained on, so none can set the "
            "threshold; give examples of other groups"
        )
    # A described class is fitted on its synthetic examples until `learn` replaces them.
    described = torch.isin(field.labels, torch.tensor(old.pipeline.task.described))
    field.roles[described & field.cross_validated] = Role.CALIBRATE
    present = set(field.labels.tolist())
    if absent := [name for label, name in enumerate(old.classes) if label not in present]:
        log.warning("The rate in the field is not known for: %s.", listing(absent))
    examples = old.examples.with_new_field(field)

    new.pipeline.config = config
    if refits and threshold_only:
        new.pipeline.keep_trained_layer(old.pipeline)
    refit = fit_again(new, examples) if refits else calibrate_again(new, examples)
    log.info("%s", in_words(changes_between(old, new, refit, verdicts).comparison))
    return new


def _known_samples(model: OpenSetClassifier, data: Any, data_root: Path) -> list[Sample]:
    """DATA's samples of the model's classes, in the model's spelling."""
    samples = read_data(model, data, "train", data_root)
    pairs = list(zip(samples, labels_of(model, samples).tolist(), strict=True))
    known = [replace(s, label=model.classes[label]) for s, label in pairs if label != UNKNOWN]
    if not known:
        raise OpenSetError(f"the data has none of the model's classes: {listing(model.classes)}")
    if others := in_order(sample.label for sample, label in pairs if label == UNKNOWN):
        log.info("Left out classes that the model does not have: %s.", listing(others))
    return known


def _rate_that_catches(model: OpenSetClassifier, samples: list[Sample], share: float) -> float:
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
    # The k-th of n p-values lies above a share k / (n + 1) of new ones.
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
    intervals = intervals_of(outcomes, metrics)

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
    return rate
