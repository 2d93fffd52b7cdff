"""`openset.load`, and opening either kind of model for a command."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from openset.runtime.files import PATH_TYPES, StrPath

if TYPE_CHECKING:
    from torch import nn

    from openset.model.evaluable import EvaluableModel
    from openset.model.predictor import Predictor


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


def load_evaluable(model: "Predictor | StrPath", device: str = "auto") -> "EvaluableModel":
    """A checkpoint or an export, as a path or as `load` gave it."""
    from openset.exporting.evaluable import EvaluableExport
    from openset.model.opening import load_classifier

    given: Any = getattr(model, "path", model)
    if isinstance(given, PATH_TYPES) and Path(given).suffix.lower() == ".onnx":
        return EvaluableExport(Path(given), device)
    return load_classifier(given, device=device)
