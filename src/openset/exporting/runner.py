"""Runs an exported model. Imports no torch."""

import hashlib
import json
import os
import sys
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from openset.data.images.modality import Images
from openset.data.images.preprocessing import Preprocessing
from openset.data.modality import Modality
from openset.data.prefetch import usable_cores
from openset.data.sample import Array
from openset.data.tables.columns import Column
from openset.data.tables.modality import Tables
from openset.errors import OpenSetError
from openset.model.predictor import Judged, Predictor
from openset.prediction import rejecting_stage
from openset.runtime.messages import log, percent

# ONNX Runtime reports to its maker unless it finds this as it starts, which is on its import. Every
# module that imports it imports this one first.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

FORMAT_VERSION = 3
OUTPUTS = ("nearest", "confidence", "score", "p_value", "rejected_by", "filter_p_value", "caught")
# An output from format 2 on. A network may have a value called "embedding" of its own.
EMBEDDING = "backbone_output"
# The file ends with one more entry of metadata: this key, and the SHA-256 of all before the entry.
# In protobuf: field 14 of 82 bytes, a key of 14, and a value of 64.
_CHECKSUM_ENTRY = b"\x72\x52\x0a\x0eopenset_sha256\x12\x40"
_FIRST_FORMAT_WITH_CHECKSUM = 2


def checksum_entry(content: bytes) -> bytes:
    return _CHECKSUM_ENTRY + hashlib.sha256(content).hexdigest().encode()


def require_packages(*names: str) -> None:
    if missing := [name for name in names if not find_spec(name)]:
        raise OpenSetError(f'ONNX needs {", ".join(missing)}; run pip install ".[onnx]"')


def open_session(model: Path | bytes, device: str = "cpu") -> Any:
    import onnxruntime

    # For a program that had imported it already, and for Windows builds that ignore the variable.
    onnxruntime.disable_telemetry_events()
    providers = ["CPUExecutionProvider"]
    has_cuda = "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    if device == "mps" or (device == "cuda" and not has_cuda):
        raise OpenSetError(f"this ONNX Runtime cannot use the {device} device")
    if has_cuda and device != "cpu":
        providers.insert(0, "CUDAExecutionProvider")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    options.log_severity_level = 4  # its errors reach the caller as exceptions
    # Threads that spin while they wait would take the cores from the image decoders.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # When CUDA fails it says so on standard output, where the predictions go.
    with redirect_stdout(sys.stderr):
        session = onnxruntime.InferenceSession(model, options, providers)
    session.disable_fallback()
    if device == "cuda" and session.get_providers()[0] != providers[0]:
        raise OpenSetError("ONNX Runtime could not start on the cuda device; pass --device cpu")
    return session


class OnnxClassifier(Predictor):
    """Has the `predict` and `stream` of the model that it was exported from."""

    def __init__(self, model: Path, device: str = "auto") -> None:
        if not model.is_file():
            raise OpenSetError(f"there is no model file {model}")
        require_packages("onnxruntime")
        # ONNX has no checksum of its own, and a flipped bit is a wrong verdict.
        content, damaged = model.read_bytes(), f"{model} is damaged: its checksum does not match"
        start = len(content) - len(checksum_entry(b""))
        has_checksum = content.startswith(_CHECKSUM_ENTRY, start)
        if has_checksum and content[start:] != checksum_entry(content[:start]):
            raise OpenSetError(damaged)
        try:
            self._session = open_session(model, device)
            metadata = self._session.get_modelmeta().custom_metadata_map
            version = int(metadata["openset_format"])
            if version > FORMAT_VERSION:
                raise OpenSetError(f"{model} has format {version}; upgrade openset")
            if version >= _FIRST_FORMAT_WITH_CHECKSUM and not has_checksum:
                raise OpenSetError(damaged)
            if "weights_file" in metadata:
                with model.with_name(metadata["weights_file"]).open("rb") as file:
                    if (
                        hashlib.file_digest(file, "sha256").hexdigest()
                        != metadata["weights_sha256"]
                    ):
                        raise OpenSetError(f"{file.name} is damaged, or is another export's")
            self.classes = json.loads(metadata["classes"])
            self.modality = _modality_of(metadata)
            self._lowest_rate = float(metadata["lowest_rate"])
            self.path, self.metadata = model, metadata
            self._id = metadata.get("id") or hashlib.sha256(content).hexdigest()[:12]
            self._widths = {one.name: one.shape[-1] for one in self._session.get_outputs()}
        except OpenSetError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no other base
            if has_checksum:  # then it is whole, but its weights may be missing
                raise OpenSetError(f"ONNX Runtime cannot load {model}: {error}") from error
            raise OpenSetError(f"{model} is truncated, or is not from openset export") from error

    def report_device(self) -> None:
        provider = self._session.get_providers()[0].removesuffix("ExecutionProvider")
        log.info("Embedding with ONNX Runtime on %s, in the file's own precision.", provider)

    @property
    def lowest_rate(self) -> float:
        return self._lowest_rate

    @property
    def reject_rate(self) -> float:
        return float(self.metadata["reject_rate"])

    @property
    def id(self) -> str:
        return str(self._id)

    @property
    def n_features(self) -> int:
        if EMBEDDING not in self._widths:
            raise OpenSetError(f"{self.path} is of a format that gives no embeddings; export again")
        return int(self._widths[EMBEDDING])

    def __repr__(self) -> str:
        rule = f"threshold {self.metadata['threshold']}"
        if self.metadata["threshold"] == "calibrated":
            rule = f"rejects {percent(self.reject_rate)} of knowns"
        return self.describe("ONNX model", rule)

    def judge_batch(self, batch: Array, reject_rate: float | None) -> Judged:
        results = self._session.run(list(self._widths), {self.modality.input_name: batch})
        outputs = dict(zip(self._widths, results, strict=True))
        *verdicts, filter_p_value, caught = (outputs[name] for name in OUTPUTS)
        if reject_rate is not None:
            # The file's own threshold is a constant, so another rate is applied to its p-values.
            rate = np.float32(max(reject_rate, self._lowest_rate))
            rejected = verdicts[OUTPUTS.index("p_value")] <= rate
            verdicts[-1] = rejecting_stage(rejected, filter_p_value <= rate, caught)
        return Judged(verdicts, outputs.get(EMBEDDING, np.empty((len(batch), 0), np.float32)))


def _modality_of(metadata: dict[str, str]) -> Modality:
    if "columns" in metadata:
        return Tables([Column(**column) for column in json.loads(metadata["columns"])])
    return Images(Preprocessing(**json.loads(metadata["preprocessing"])))
