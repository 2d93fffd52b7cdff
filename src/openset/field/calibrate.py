"""`calibrate`: adapts a model to known images from the field, and sets its threshold on them."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from openset.config.merging import make_config
from openset.data.names import in_order
from openset.data.sample import Sample
from openset.data.splits import Origin, Role
from openset.errors import OpenSetError
from openset.model.classifier import OpenSetClassifier
from openset.model.new_data import UNKNOWN, labels_of, new_examples, new_samples, read_data
from openset.model.opening import load_classifier
from openset.model.refitting import calibrate_again, fit_again, unfitted_copy
from openset.runtime.files import StrPath
from openset.runtime.messages import listing, log


def calibrate(
    model: OpenSetClassifier | StrPath,
    data: Any,
    *,
    reject_rate: float | None = None,
    threshold_only: bool = False,
    device: str = "auto",
    data_root: StrPath = "data",
) -> OpenSetClassifier:
    """A copy of the model that keeps its reject rate on images like DATA's.

    DATA's new images of known classes join the fit, unless `threshold_only`.
    """
    old = deepcopy(load_classifier(model, device=device))
    rate = {} if reject_rate is None else {"reject_rate": reject_rate}
    config = make_config(old.config.model_dump(), {"threshold": "calibrated"}, rate)

    role = Role.CALIBRATE if threshold_only else Role.CROSS
    checked = new_samples(old, _known_samples(old, data, Path(data_root)), role)
    field = new_examples(old, checked, Origin.FIELD, role)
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

    # A head that followed its paper's procedure is not the one that a calibrated threshold uses.
    if threshold_only and not old.pipeline.task.published:
        new = old
        new.pipeline.config = config
        calibrate_again(new, examples)
    else:
        new = unfitted_copy(old, config)
        if threshold_only:
            new.pipeline.keep_trained_layer(old.pipeline)
        fit_again(new, examples)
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
