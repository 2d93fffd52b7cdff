"""`openset.load`, and opening either kind of model for a command."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from openset.runtime.files import PATH_TYPES, StrPath

if TYPE_CHECKING:
    from torch import nn

    from openset.exporting.runner import OnnxClassifier
    from openset.model.classifier import OpenSetClassifier
    from openset.model.evaluable import EvaluableModel
    from openset.model.predictor import Predictor


def load(
    path: StrPath, *, device: str = "auto", backbone: "nn.Module | None" = None
) -> "OpenSetClassifier | OnnxClassifier":
    """Open a model file or an export. Nothing is downloaded, and an export needs no torch.

    Args:
        path: A `.ckpt` file from `train`, or a `.onnx` file from `export`.
        device: `auto`, `cpu`, `cuda` or `mps`.
        backbone: For a model that was trained with a module of your own, one of the same shape.
            `register_network` does the same for every call.

    Returns:
        The model. An export has `predict`, `stream` and `embed`, but cannot be changed.

    Example:
        >>> openset.load("photos.ckpt").predict("new-photos/")
    """
    if Path(path).suffix.lower() == ".onnx":
        from openset.exporting.runner import OnnxClassifier

        return OnnxClassifier(Path(path), device)
    from openset.model.classifier import load_classifier

    return load_classifier(path, device=device, backbone=backbone)


def load_evaluable(model: "Predictor | StrPath", device: str = "auto") -> "EvaluableModel":
    """A checkpoint or an export, as a path or as `load` gave it."""
    from openset.exporting.metadata import EvaluableExport
    from openset.model.classifier import load_classifier

    given: Any = getattr(model, "path", model)
    if isinstance(given, PATH_TYPES) and Path(given).suffix.lower() == ".onnx":
        return EvaluableExport(Path(given), device)
    return load_classifier(given, device=device)
