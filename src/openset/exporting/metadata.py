"""What an export says about itself: in its metadata, and again in a JSON file beside it."""

import base64
import io
import json
from collections.abc import Mapping
from typing import Any

import torch

from openset.exporting.runner import FORMAT_VERSION
from openset.model.classifier import OpenSetClassifier
from openset.model.file import RECORD_KEY, stored_record

RECORD = "openset_record"
CALIBRATION = "calibration."
_TEXTS = ("id", "parent", "made_by", "resizing", "threshold", "weights_file", "weights_sha256")
# Enough embeddings to show how wide a class is, which clustering needs.
_EMBEDDINGS_PER_CLASS = 20
_EMBEDDINGS = 600, 4000


def metadata_of(model: OpenSetClassifier) -> dict[str, str]:
    return {
        "openset_format": str(FORMAT_VERSION),
        **{name: value or "" for name, value in model.version.items()},
        "classes": json.dumps(model.classes),
        **model.modality.export_metadata(),
        "threshold": str(model.config.threshold),
        "reject_rate": str(model.reject_rate),
        "lowest_rate": str(model.lowest_rate),
        RECORD: _packed_record(model),
    }


def as_json(metadata: Mapping[str, str]) -> str:
    plain: dict[str, Any] = {
        name: (value or None) if name in _TEXTS else json.loads(value)
        for name, value in metadata.items()
        if name != RECORD
    }
    return json.dumps(plain, indent=1) + "\n"


def _packed_record(model: OpenSetClassifier) -> str:
    """A checkpoint of the record and the calibration alone, for `evaluate`, `drift` and `serve`."""
    most = min(max(_EMBEDDINGS_PER_CLASS * len(model.classes), _EMBEDDINGS[0]), _EMBEDDINGS[1])
    examples = model.examples.capped(model.config.seed, most)
    record = stored_record(model.record.model_copy(update={"examples": examples}))
    state = model.calibration.state_dict(prefix=CALIBRATION)
    torch.save({RECORD_KEY: record, "state_dict": state}, packed := io.BytesIO())
    return base64.b64encode(packed.getvalue()).decode()
