"""`calibrate`: adapts a model to known images from the field, or gives it another reject rate."""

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
from openset.field.operating_point import rate_that_catches
from openset.measuring.labelled import labels_of, read_data
from openset.metrics.figures import UNKNOWN
from openset.model.classifier import OpenSetClassifier
from openset.model.opening import load_classifier
from openset.reports.outlook import report_calibration, report_outlook
from openset.runtime.files import StrPath
from openset.runtime.messages import listing, log, quiet
from openset.updating.changes import changes_between, in_words, parents_verdicts
from openset.updating.new_examples import new_examples, new_samples
from openset.updating.refitting import calibrate_again, fit_again, record_descent, unfitted_copy


def calibrate(
    model: OpenSetClassifier | StrPath,
    data: Any = None,
    *,
    reject_rate: float | None = None,
    catch: float | None = None,
    threshold_only: bool = False,
    device: str = "auto",
    data_root: StrPath = "data",
) -> OpenSetClassifier:
    """A copy of the model with another threshold.

    With DATA, it keeps its rate on images like DATA's, whose new images of known classes join the
    fit unless `threshold_only`. Without, it only gets another `reject_rate`. With `catch`, it gets
    the rate that rejects that share of DATA's unknowns, and nothing else changes.
    """
    if catch is not None and (data is None or reject_rate is not None):
        raise OpenSetError("--catch finds the reject rate, so it takes DATA and no --reject-rate")
    if catch is not None and not 0 < catch < 1:
        raise OpenSetError(f"the share to catch lies between 0 and 1, such as 0.9; not {catch}")
    if data is None and reject_rate is None:
        raise OpenSetError("give DATA from the field, or another --reject-rate")
    old = deepcopy(load_classifier(model, device=device))
    parent, rate = old.id, {} if reject_rate is None else {"reject_rate": reject_rate}
    config = make_config(old.config.model_dump(), {"threshold": "calibrated"}, rate)

    if data is not None and catch is None:
        new = _adapted(old, config, data, Path(data_root), threshold_only=threshold_only)
        record_descent(new, parent, "calibrate")
        return new
    new = _with_config(old, config)
    if catch is not None:
        found = rate_that_catches(new, read_data(new, data, "train", data_root), catch)
        new.pipeline.config = make_config(config.model_dump(), {"reject_rate": found})
    report_calibration(new)
    if catch is None:
        report_outlook(new)
    record_descent(new, parent, "calibrate --reject-rate" if catch is None else "calibrate --catch")
    return new


def _with_config(old: OpenSetClassifier, config: Config) -> OpenSetClassifier:
    if not old.task.published:
        old.pipeline.config = config
        return old
    # A head that followed its paper's procedure is not the one that a calibrated threshold uses.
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
