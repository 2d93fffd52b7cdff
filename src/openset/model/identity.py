"""A model's ID: the same for the same content, on any device and in any later release."""

import hashlib
import json
from collections.abc import Mapping

import torch
from torch import Tensor

from openset.model.record import ModelRecord

_DIGITS = 12
_VERDICT_SETTINGS = {"config": {"reject_rate", "threshold"}}


def content_id(record: ModelRecord, state: Mapping[str, Tensor]) -> str:
    """Of all that decides a verdict. Any other setting leaves its mark on the fitted tensors."""
    parts = {"classes": True, "preprocessing": True, "columns": True, **_VERDICT_SETTINGS}
    plain = record.model_dump(include=parts)  # type: ignore[arg-type]
    digest = hashlib.sha256(json.dumps(plain, sort_keys=True).encode())
    for name in sorted(state):
        digest.update(name.encode())
        digest.update(state[name].cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:_DIGITS]
