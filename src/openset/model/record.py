"""All that a model is made of beside its weights. It is checked whenever one is made or loaded."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, model_validator

from openset.config.merging import make_config
from openset.config.schema import Config
from openset.data.images.preprocessing import Preprocessing
from openset.data.tables.columns import Column
from openset.model.example_record import ExampleRecord
from openset.stages.leaving_out import LeftOut
from openset.stages.stage import Task


@dataclass
class History:
    unknown_classes: list[str]  # that were in the data, and were left out of training
    backbone_trained: bool  # on this data, so that only held-out examples look like new ones
    curves: list[dict[str, float]] = field(default_factory=list)
    # By class. A later list of new classes need not repeat them.
    descriptions: dict[str, str] = field(default_factory=dict)
    backbone_chosen: bool = False  # by trying several on this data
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
    examples: ExampleRecord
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
        return cls(**{**stored, "config": make_config(stored["config"])})

    def for_file(self) -> dict[str, Any]:
        """Tensors and plain values."""
        plain = self.model_dump(exclude={"config", "examples"})
        return {**plain, "config": self.config.for_file(), "examples": vars(self.examples)}
