"""From a model file to a classifier."""

from pathlib import Path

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
    """A finished model: the one given, or the one in the file, on the device."""
    if not isinstance(model, OpenSetClassifier):
        target = choose_device(device)
        model = read_model(Path(model), backbone).to(target)
    model.require_fitted()
    return model


def read_model(path: StrPath, backbone: nn.Module | None = None) -> OpenSetClassifier:
    """The model in a file, on the CPU, also if it is from the middle of training."""
    checkpoint = read_checkpoint(path)
    try:
        record = record_in(checkpoint)
        # Loading must not disturb the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            encoder = encoder_kind(record.config).restore(record.config, record, backbone)
            model = OpenSetClassifier(record, encoder)
            model.load_state_dict(classifier_state(checkpoint))
    except OpenSetError as error:
        raise OpenSetError(f"cannot open {path}: {error}") from error
    except (KeyError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        problem = "is damaged" if backbone is None else "does not fit the given backbone"
        raise OpenSetError(f"{path} {problem}: {str(error)[:300]}") from error
    return model.eval()
