"""Runs an ONNX graph. Imports no torch."""

import ctypes
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np

from openset.data.modality import Modality
from openset.data.sample import Array
from openset.engine.runtime import Outputs, Runtime
from openset.errors import OpenSetError
from openset.runtime.cores import usable_cores
from openset.runtime.messages import log

# ONNX Runtime reports to its maker unless it finds this as it starts, which is on its import. Every
# module that imports it imports this one first.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# An output from format 2 on. A network may have a value called "embedding" of its own.
EMBEDDING = "backbone_output"
_sessions: WeakSet[Any] = WeakSet()


class OnnxRuntime(Runtime):
    def __init__(self, session: Any, modality: Modality) -> None:
        self._session, self._modality = session, modality
        self._names = [output.name for output in session.get_outputs()]

    @property
    def batch_size(self) -> int:
        return self._modality.batch_size

    def run(self, values: Array) -> Outputs:
        results = self._session.run(self._names, {self._session.get_inputs()[0].name: values})
        outputs = dict(zip(self._names, results, strict=True))
        return Outputs(outputs.pop(EMBEDDING, np.empty((len(values), 0), np.float32)), outputs)

    def report_device(self) -> None:
        provider = self._session.get_providers()[0].removesuffix("ExecutionProvider")
        log.info("Embedding with ONNX Runtime on %s, in the file's own precision.", provider)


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
    _sessions.add(session)
    return session


def _keep_inherited() -> None:
    """In a forked child. To free a session, ONNX Runtime waits for threads that the child lacks."""
    for session in _sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_inherited)
