"""The model file: a Lightning checkpoint of tensors and plain values. See docs/model-file.md."""

import pickle
import zipfile
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from openset.errors import OpenSetError
from openset.model.migrations import MIGRATIONS
from openset.model.record import ModelRecord
from openset.runtime.files import StrPath, atomic_write

FORMAT_VERSION = 5
RECORD_KEY = "openset"
# Where the Lightning module keeps the classifier, and so where Lightning looks for its weights.
STATE_PREFIX = "classifier."


def make_checkpoint(record: ModelRecord, state: Mapping[str, Tensor]) -> dict[str, Any]:
    return {
        "pytorch-lightning_version": version("pytorch-lightning"),
        "epoch": 0,
        "global_step": 0,
        "state_dict": {STATE_PREFIX + name: tensor.cpu() for name, tensor in state.items()},
        RECORD_KEY: stored_record(record),
    }


def stored_record(record: ModelRecord) -> dict[str, Any]:
    return {"format": FORMAT_VERSION, **record.for_file()}


def record_in(checkpoint: Mapping[str, Any]) -> ModelRecord:
    migrate(checkpoint)
    return ModelRecord.from_file(checkpoint[RECORD_KEY])


def classifier_state(checkpoint: Mapping[str, Any]) -> dict[str, Tensor]:
    state, start = checkpoint["state_dict"], len(STATE_PREFIX)
    return {name[start:]: state[name] for name in state if name.startswith(STATE_PREFIX)}


def migrate(checkpoint: Mapping[str, Any]) -> None:
    """Bring it to the current format, in place."""
    record = checkpoint[RECORD_KEY]
    while record["format"] < FORMAT_VERSION:
        MIGRATIONS[record["format"]](record, checkpoint["state_dict"])
        record["format"] += 1


def write_checkpoint(checkpoint: Mapping[str, Any], path: StrPath) -> None:
    with atomic_write(Path(path)) as out:
        try:
            torch.save(checkpoint, out)
        except RuntimeError as error:  # how torch reports a write that failed
            raise OSError(getattr(error.__context__, "strerror", None) or str(error)) from error


def read_checkpoint(path: StrPath) -> dict[str, Any]:
    """Nothing in the file is ever run."""
    if not Path(path).is_file():
        raise OpenSetError(f"there is no model file {path}")
    if Path(path).suffix.lower() == ".onnx":
        raise OpenSetError(
            f"{path} is an export, and this needs the .ckpt file that it was made from"
        )
    try:
        # torch does not check the archive's checksums, and a flipped bit is a wrong verdict.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                raise OpenSetError(f"{path} is damaged: a checksum does not match")
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (OpenSetError, PermissionError):
        raise
    except pickle.UnpicklingError:
        raise OpenSetError(
            f"{path} holds pickled objects, which could run code, so it was not opened"
        ) from None
    except Exception as error:
        raise OpenSetError(f"{path} is truncated, or is not an openset model") from error

    record = checkpoint.get(RECORD_KEY) if isinstance(checkpoint, dict) else None
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise OpenSetError(f"{path} is a PyTorch file, but not an openset model")
    if record["format"] > FORMAT_VERSION:
        formats = f"format {record['format']}, and this openset reads up to {FORMAT_VERSION}"
        raise OpenSetError(f"{path} has {formats}; upgrade openset")
    return dict(checkpoint)
