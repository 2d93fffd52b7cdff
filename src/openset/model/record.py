"""All that a model is made of beside its weights, and the ID that follows from its content."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from pydantic import BaseModel, ConfigDict, model_validator
from torch import Tensor

from openset.config.merging import make_config
from openset.config.methods import FILTERS, HEADS, SINGLE_CLASS_HEAD
from openset.config.schema import Config
from openset.data.images.preprocessing import Preprocessing
from openset.data.tables.columns import Column
from openset.model.seen_examples import SeenExamples
from openset.stages.leave_classes_out import LeftOut
from openset.stages.stage import Task


@dataclass
class History:
    unknown_classes: list[str]  # that were in the data, and were left out of training
    backbone_trained: bool  # on this data, so that only held-out examples look like new ones
    curves: list[dict[str, float]] = field(default_factory=list)
    # By class. A later list of new classes need not repeat them.
    descriptions: dict[str, str] = field(default_factory=dict)
    former_names: dict[str, list[str]] = field(default_factory=dict)  # a table's hashes hold them
    backbone_chosen: bool = False  # by trying several on this data
    mode_chosen: bool = False
    calibrated_apart: bool = False  # on a validation part or `--unseen`, which DATA may then lack
    left_out: list[LeftOut] = field(default_factory=list)  # how known classes fared as new ones
    excluded: list[int] = field(default_factory=list)  # hashes of what `--exclude` left out
    parent: str | None = None  # the ID of the model that this one was made from
    made_by: str | None = None  # the command; formats 1 and 2 did not store it


class ModelRecord(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    config: Config
    classes: list[str]
    task: Task
    history: History
    examples: SeenExamples
    # Each modality fills in its own field.
    preprocessing: Preprocessing | None = None
    columns: list[Column] = []

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if not len(set(self.classes)) == len(self.classes) == self.task.n_classes:
            raise ValueError("its classes do not match its outputs")
        self.examples.check(self.task.n_outputs)
        return self

    @classmethod
    def from_file(cls, stored: Mapping[str, Any]) -> Self:
        config = make_config(stored["config"])
        for component in config.components:
            component.is_from_model_file = True
        return cls(**{**stored, "config": config})

    def for_file(self) -> dict[str, Any]:
        """Tensors and plain values, without the config sections of unused heads and filters."""
        plain = self.model_dump(exclude={"config", "examples"})
        config, defaults = self.config.for_file(), Config().for_file()
        used = {config["head"], config["filter"], SINGLE_CLASS_HEAD * (len(self.classes) == 1)}
        # A section that the user set stays, since `train --from` may swap its method in.
        for name in {*HEADS.names, *FILTERS.names} - used:
            if name in defaults and config[name] == defaults[name]:
                del config[name]
        return {**plain, "config": config, "examples": vars(self.examples)}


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
