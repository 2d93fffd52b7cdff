"""`openset.load`."""

from typing import TYPE_CHECKING

from openset.files import StrPath

if TYPE_CHECKING:
    from torch import nn

    from openset.classifier import OpenSetClassifier


def load(
    path: StrPath, *, device: str = "auto", backbone: "nn.Module | None" = None
) -> "OpenSetClassifier":
    """Open a model file, with neither the network nor Lightning.

    A model that was trained with a module of your own needs one of the same shape as `backbone`.
    """
    from openset.classifier import load_classifier

    return load_classifier(path, device=device, backbone=backbone)
