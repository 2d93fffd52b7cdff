"""`openset.load`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from openset.runtime.files import StrPath

if TYPE_CHECKING:
    from torch import nn


def load(path: StrPath, *, device: str = "auto", backbone: "nn.Module | None" = None) -> Any:
    """Open a model file, with neither the network nor Lightning; or an export, without torch.

    Returns an `OpenSetClassifier` or, for `.onnx`, an object with its `predict` and `stream`. A
    model that was trained with a module of your own needs one of the same shape as `backbone`.
    """
    if Path(path).suffix.lower() == ".onnx":
        from openset.exporting.runner import OnnxClassifier

        return OnnxClassifier(Path(path), device)
    from openset.model.opening import load_classifier

    return load_classifier(path, device=device, backbone=backbone)
