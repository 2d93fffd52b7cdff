"""The file of a version. Where two versions share a backbone, only one file holds its weights."""

import io
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from openset.errors import OpenSetError
from openset.exporting.metadata import EvaluableExport
from openset.loading import load_evaluable
from openset.model.classifier import OpenSetClassifier, model_in
from openset.model.evaluable import EvaluableModel
from openset.model.file import STATE_PREFIX, make_checkpoint, read_checkpoint, write_checkpoint
from openset.runtime.devices import choose_device
from openset.runtime.files import atomic_write
from openset.serving.store.folder import make_private

NAMES = _WHOLE, _EXPORT, _CHANGES = "model.ckpt", "model.onnx", "changes.pt"
_BASE_KEY = "openset_base"
_LEAST_SHARED = 10**5  # bytes; a table's encoder is not worth a file that cannot stand alone


def as_classifier(model: EvaluableModel) -> OpenSetClassifier | None:
    """None for an export, which only predicts. This is the service's one test of a model's type."""
    return model if isinstance(model, OpenSetClassifier) else None


def whole_name(model: EvaluableModel) -> str:
    return _WHOLE if as_classifier(model) else _EXPORT


def write(model: EvaluableModel, folder: Path, bases: Sequence[Path]) -> Path:
    """The folder lies beside those of the `bases`, whose weights the model may share."""
    if classifier := as_classifier(model):
        checkpoint = make_checkpoint(classifier.record, classifier.state_dict())
        changes = _without_shared(checkpoint, bases)
        write_checkpoint(changes or checkpoint, path := folder / (_CHANGES if changes else _WHOLE))
    else:
        export = cast(EvaluableExport, model)
        weights = export.metadata.get("weights_file")
        copies = {export.path.with_name(weights): folder / weights} if weights else {}
        for source, target in (copies | {export.path: (path := folder / _EXPORT)}).items():
            with source.open("rb") as file, atomic_write(target) as out:
                shutil.copyfileobj(file, out)
    make_private(folder.parent, folder, *folder.iterdir())
    return path


def load(path: Path, device: str) -> EvaluableModel:
    if path.name != _CHANGES:
        return load_evaluable(path, device)
    return model_in(_whole_checkpoint(path), None).to(choose_device(device))


def whole_file(path: Path) -> bytes:
    """The content of an ordinary model file."""
    if not path.is_file():
        raise OpenSetError(f"there is no model file {path}")
    if path.name != _CHANGES:
        return path.read_bytes()
    torch.save(_whole_checkpoint(path), file := io.BytesIO())
    return file.getvalue()


def base_of(path: Path) -> Path | None:
    return _base_in(read_checkpoint(path), path) if path.name == _CHANGES else None


def _base_in(changes: Mapping[str, Any], path: Path) -> Path:
    return path.parent.with_name(changes[_BASE_KEY]["folder"]) / _WHOLE


def _whole_checkpoint(path: Path) -> dict[str, Any]:
    checkpoint = read_checkpoint(path)
    weights = read_checkpoint(_base_in(checkpoint, path))["state_dict"]
    checkpoint["state_dict"] |= {name: weights[name] for name in checkpoint.pop(_BASE_KEY)["names"]}
    return checkpoint


def _without_shared(checkpoint: Mapping[str, Any], bases: Sequence[Path]) -> dict[str, Any] | None:
    state: dict[str, Tensor] = checkpoint["state_dict"]
    names = [name for name in state if name.startswith(f"{STATE_PREFIX}encoder.")]
    size = sum(state[name].nbytes for name in names)
    for base in bases if size >= _LEAST_SHARED else ():
        with suppress(OSError, OpenSetError):  # nothing is built on a damaged file
            weights = read_checkpoint(base)["state_dict"] if base.name == _WHOLE else {}
            if all(name in weights and _are_same(weights[name], state[name]) for name in names):
                own = {name: state[name] for name in state.keys() - names}
                shared = {"folder": base.parent.name, "names": names}
                return {**checkpoint, "state_dict": own, _BASE_KEY: shared}
    return None


def _are_same(first: Tensor, second: Tensor) -> bool:
    return first.dtype == second.dtype and torch.equal(first, second)
