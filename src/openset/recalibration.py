"""`calibrate`: sets the threshold again, on known images from the field."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from openset.classifier import OpenSetClassifier, load_classifier
from openset.data.names import in_order
from openset.data.splits import SPLIT_NAMES, Role
from openset.errors import OpenSetError
from openset.examples import Examples
from openset.files import StrPath
from openset.fitting import recalibrate
from openset.messages import listing, log
from openset.settings import make_config
from openset.unseen import UNKNOWN, as_examples, labels_of, new_pictures


def calibrate(
    model: OpenSetClassifier | StrPath,
    data: Any,
    *,
    reject_rate: float | None = None,
    device: str = "auto",
    data_root: StrPath = "data",
) -> OpenSetClassifier:
    """A copy of the model with a calibrated threshold from DATA's new images of known classes."""
    model = deepcopy(model) if isinstance(model, OpenSetClassifier) else model
    model = load_classifier(model, device=device)
    rate = {} if reject_rate is None else {"reject_rate": reject_rate}
    model.pipeline.config = make_config(
        model.config.model_dump(), {"threshold": "calibrated"}, rate
    )

    samples = model.read_data(data, "train", Path(data_root))
    labels = dict(
        zip((sample.label for sample in samples), labels_of(model, samples).tolist(), strict=True)
    )
    known = [sample for sample in samples if labels[sample.label] != UNKNOWN]
    if not known:
        raise OpenSetError(f"the data has none of the model's classes: {listing(model.classes)}")
    if others := in_order(name for name, label in labels.items() if label == UNKNOWN):
        log.info("Left out classes that the model does not have: %s.", listing(others))

    pictures = new_pictures(model, known)
    field = as_examples(
        model, pictures, torch.tensor([labels[p.sample.label] for p in pictures]), Role.CALIBRATE
    )
    home = model.device
    recalibrate(model.pipeline.cpu(), field)
    model.pipeline.to(home)

    # From here on, only the field rows set the threshold.
    stored = replace(model.stored, roles=model.stored.roles & ~int(Role.CALIBRATE))
    model.examples = Examples.join([stored[stored.roles > 0], field]).sample_to_store(
        model.config.seed
    )
    model.history.record(SPLIT_NAMES[Role.CALIBRATE], (d for p in pictures for d in p.digests))
    model.report_calibration()
    return model
