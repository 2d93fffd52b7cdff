"""From a model file to a classifier."""

from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import nn

from openset.backbones.encoders import encoder_kind
from openset.errors import OpenSetError
from openset.model.classifier import OpenSetClassifier
from openset.model.file import classifier_state, read_checkpoint, record_in
from openset.runtime.devices import choose_device
from openset.runtime.files import StrPath


def load_classifier(
    model: OpenSetClassifier | StrPath, *, device: str = "auto", backbone: nn.Module | None = None
) -> OpenSetClassifier:
    """A finished model, on the device. A given one stays as it is, and on `auto` where it is."""
    if not isinstance(model, OpenSetClassifier):
        target = choose_device(device)
        model = read_model(Path(model), backbone).to(target)
    elif device not in ("auto", model.device.type):
        model = deepcopy(model).to(choose_device(device))
    model.require_fitted()
    return model


def read_model(path: StrPath, backbone: nn.Module | None = None) -> OpenSetClassifier:
    """The model in a file, on the CPU, also if it is from the middle of training."""
    checkpoint = read_checkpoint(path)
    try:
        return model_in(checkpoint, backbone)
    except OpenSetError as error:
        raise OpenSetError(f"cannot open {path}: {error}") from error
    except (KeyError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        problem = "is damaged" if backbone is None else "does not fit the given backbone"
        raise OpenSetError(f"{path} {problem}: {str(error)[:300]}") from error


def model_in(checkpoint: Mapping[str, Any], backbone: nn.Module | None) -> OpenSetClassifier:
    record = record_in(checkpoint)
    # Loading must not disturb the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        encoder = encoder_kind(record.config).restore(record.config, record, backbone)
        model = OpenSetClassifier(record, encoder)
        model.load_state_dict(classifier_state(checkpoint))
    return model.eval()
