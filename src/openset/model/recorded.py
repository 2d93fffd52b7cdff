"""A model that has its record, and so can be measured: a checkpoint's, or an export's."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch

from openset.config.schema import Config
from openset.data.sample import Sample
from openset.data.splits import Origin
from openset.engine.decoder import Decoder
from openset.engine.engine import Embedded, Engine, Skip
from openset.model.example_record import ExampleRecord
from openset.model.landmarks import Landmarks
from openset.model.predictor import Predictor
from openset.model.record import History
from openset.runtime.cache import EmbeddingCache
from openset.stages.calibration import Calibration
from openset.stages.examples import Examples
from openset.stages.pipeline import Verdicts
from openset.stages.stage import Task


class RecordedModel(Predictor):
    history: History
    examples: ExampleRecord

    @property
    @abstractmethod
    def config(self) -> Config: ...

    @property
    @abstractmethod
    def task(self) -> Task: ...

    @property
    @abstractmethod
    def calibration(self) -> Calibration: ...

    def frozen_cache(self) -> EmbeddingCache | None:
        """Other runs have the same weights only where the backbone is frozen."""
        return self.runtime.open_cache() if self.config.mode == "frozen" else None

    def judge_all(
        self,
        samples: Sequence[Sample],
        rate: float | None,
        cache: EmbeddingCache | None,
        skip: Skip | None = None,
    ) -> tuple[Embedded, Verdicts]:
        """The verdicts are those of the rows that were embedded."""
        self.report_device()
        decoder = Decoder(self.modality, checks=bool(skip))
        embedded = Engine(decoder, self.runtime, cache).collect(samples, skip)
        return embedded, Verdicts(*map(torch.as_tensor, self.verdicts_of(embedded, rate)))

    def require_examples(self, purpose: str) -> None:
        """Refuse if the record of examples, which is needed for that purpose, was left behind."""

    @property
    def landmarks(self) -> Landmarks:
        return Landmarks.of(self.examples.embedded, self.task)

    @property
    def version(self) -> dict[str, Any]:
        return {"id": self.id, "parent": self.history.parent, "made_by": self.history.made_by}

    @property
    def described(self) -> list[str]:
        """The classes that are known only from a description."""
        return [self.classes[index] for index in self.task.described]

    @property
    def real_examples(self) -> Examples:
        """The stored examples of known classes, without negatives or synthetic ones."""
        self.require_examples("to sort rejects into clusters")
        stored = self.examples.embedded
        return stored[(stored.labels < len(self.classes)) & (stored.origins != Origin.SYNTHETIC)]
