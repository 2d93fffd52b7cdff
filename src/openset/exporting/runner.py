"""An exported model, opened to predict. Imports no torch."""

import hashlib
import json
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from openset.data.images.modality import Images
from openset.data.images.preprocessing import Preprocessing
from openset.data.modality import Modality
from openset.data.sample import Array
from openset.data.tables.columns import Column
from openset.data.tables.modality import Tables
from openset.engine.onnx_runtime import EMBEDDING, OnnxRuntime, open_session
from openset.engine.runtime import Outputs
from openset.errors import OpenSetError
from openset.model.predictor import Predictor
from openset.prediction import rejecting_stage
from openset.runtime.files import checksum_of
from openset.runtime.messages import percent

FORMAT_VERSION = 3
OUTPUTS = ("nearest", "confidence", "score", "p_value", "rejected_by", "filter_p_value", "caught")
# The file ends with one more entry of metadata: this key, and the SHA-256 of all before the entry.
# In protobuf: field 14 of 82 bytes, a key of 14, and a value of 64.
_CHECKSUM_ENTRY = b"\x72\x52\x0a\x0eopenset_sha256\x12\x40"
_FIRST_FORMAT_WITH_CHECKSUM = 2


def checksum_entry(content: bytes) -> bytes:
    return _CHECKSUM_ENTRY + hashlib.sha256(content).hexdigest().encode()


def require_packages(*names: str) -> None:
    if missing := [name for name in names if not find_spec(name)]:
        raise OpenSetError(f'ONNX needs {", ".join(missing)}; run pip install ".[onnx]"')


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
            session = open_session(model, device)
            metadata = session.get_modelmeta().custom_metadata_map
            version = int(metadata["openset_format"])
            if version > FORMAT_VERSION:
                raise OpenSetError(f"{model} has format {version}; upgrade openset")
            if version >= _FIRST_FORMAT_WITH_CHECKSUM and not has_checksum:
                raise OpenSetError(damaged)
            if "weights_file" in metadata:
                weights = model.with_name(metadata["weights_file"])
                if checksum_of(weights) != metadata["weights_sha256"]:
                    raise OpenSetError(f"{weights} is damaged, or is another export's")
            self.classes = json.loads(metadata["classes"])
            self.modality = _modality_of(metadata)
            self.runtime = OnnxRuntime(session, self.modality)
            self._lowest_rate = float(metadata["lowest_rate"])
            self.path, self.metadata = model, metadata
            self._id = metadata.get("id") or hashlib.sha256(content).hexdigest()[:12]
            self._widths = {one.name: one.shape[-1] for one in session.get_outputs()}
        except OpenSetError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no other base
            if has_checksum:  # the graph is whole, but its weights may be missing
                raise OpenSetError(f"ONNX Runtime cannot load {model}: {error}") from error
            raise OpenSetError(f"{model} is truncated, or is not from openset export") from error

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

    def decide(self, outputs: Outputs, reject_rate: float | None) -> list[Array]:
        *verdicts, filter_p_value, caught = (outputs.others[name] for name in OUTPUTS)
        if reject_rate is not None:
            # The file's own threshold is a constant, so another rate is applied to its p-values.
            rate = np.float32(max(reject_rate, self._lowest_rate))
            rejected = verdicts[OUTPUTS.index("p_value")] <= rate
            verdicts[-1] = rejecting_stage(rejected, filter_p_value <= rate, caught)
        return verdicts


def _modality_of(metadata: dict[str, str]) -> Modality:
    if "columns" in metadata:
        return Tables([Column(**column) for column in json.loads(metadata["columns"])])
    return Images(Preprocessing.from_json(json.loads(metadata["preprocessing"])))
