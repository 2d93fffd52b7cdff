"""A model's ID: the same for the same content, on any device and in any later release."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from openset.model.record import ModelRecord

_DIGITS = 12
_VERDICT_SETTINGS = {"config": {"reject_rate", "threshold"}}
# The first IDs counted these even when unset. A later field or tensor counts only once it is set,
# so that adding one changes the ID of no stored model.
_COUNTED_WHEN_UNSET = {"preprocessing", "integer_range", "float_range", "rejects_blank", "grey"}


def content_id(record: ModelRecord, state: Mapping[str, Tensor]) -> str:
    """Of all that decides a verdict. Any other setting leaves its mark on the fitted tensors."""
    parts = {"classes": True, "preprocessing": True, "columns": True, **_VERDICT_SETTINGS}
    plain = record.model_dump(include=parts)  # type: ignore[arg-type]
    digest = hashlib.sha256(json.dumps(_without_unset(plain), sort_keys=True).encode())
    for name in sorted(name for name in state if state[name].numel()):
        digest.update(name.encode())
        digest.update(state[name].cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:_DIGITS]


def _without_unset(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_unset(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = (key for key in value if value[key] is not None or key in _COUNTED_WHEN_UNSET)
    return {key: _without_unset(value[key]) for key in kept}
