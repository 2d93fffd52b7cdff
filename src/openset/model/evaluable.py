"""A model that can be evaluated and monitored: a checkpoint, or an export with its record."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from openset.config.schema import Config
from openset.data.sample import Sample
from openset.data.splits import Origin
from openset.engine.decoder import Decoder
from openset.engine.engine import Embedded, Skip
from openset.engine.sharing import SharedEngine
from openset.model.predictor import Predictor
from openset.model.record import History
from openset.model.seen_examples import SeenExamples
from openset.runtime.cache import EmbeddingCache
from openset.runtime.messages import counted
from openset.stages.calibration import Calibration
from openset.stages.examples import Examples
from openset.stages.pipeline import Verdicts
from openset.stages.stage import Task
from openset.vectors.geometry import class_means, distances
from openset.vectors.neighbours import kneighbors

_MAX_EXAMPLES = 1000
_TIGHT_QUANTILE = 0.01
_TIGHT_SHARE = 0.7


class DriftReference(NamedTuple):
    """What drift is measured against. It sums the examples up, so an export can do without them."""

    class_means: Tensor  # among embeddings as `Task.prepare` gives them
    # Independent examples are never this near. It finds a scene that fills a whole stream.
    tight_distance: float

    @classmethod
    def of(cls, stored: Examples, task: Task) -> Self:
        known = stored[stored.labels < task.n_classes]
        rows, step = task.prepare(known.embeddings), 1 + len(known) // _MAX_EXAMPLES
        some, groups = rows[::step] - rows[::step].mean(0), known.groups[::step]
        nearest = kneighbors(some, some, 1, distances, excluded=groups[:, None] == groups).distances
        tight = _TIGHT_SHARE * float(nearest.nan_to_num(posinf=0).quantile(_TIGHT_QUANTILE))
        return cls(class_means(rows, known.labels, task.n_classes), tight)


class EvaluableModel(Predictor):
    history: History
    examples: SeenExamples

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

    def predict_all(
        self,
        samples: Sequence[Sample],
        rate: float | None,
        cache: EmbeddingCache | None,
        skip: Skip | None = None,
    ) -> tuple[Embedded, Verdicts]:
        """The verdicts are those of the rows that were embedded."""
        self.report_device()
        decoder = Decoder(self.modality, checks=bool(skip))
        embedded = SharedEngine(decoder, self.runtime, cache).collect(samples, skip)
        return embedded, Verdicts(*map(torch.as_tensor, self.verdicts_of(embedded, rate)))

    def require_examples(self, purpose: str) -> None:
        """Refuse if the record of examples, which is needed for that purpose, was left behind."""

    @property
    def drift_reference(self) -> DriftReference:
        return DriftReference.of(self.examples.embedded, self.task)

    @property
    def title(self) -> str:
        """What makes the embeddings, in a few words."""
        if names := self.modality.feature_names:
            return counted(len(names), "feature")
        return f"{self.config.backbone} ({self.config.mode})"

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
