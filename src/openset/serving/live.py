"""The version that answers requests. An export can do less."""

import time
from collections.abc import Sequence
from contextlib import nullcontext

import torch

from openset.data.sample import Array, Sample
from openset.engine.runtime import Outputs
from openset.explaining.explain import Explainer, card_of
from openset.model.classifier import OpenSetClassifier
from openset.model.evaluable import EvaluableModel
from openset.monitoring.drift import Monitor
from openset.openworld.suggesting import Names, Suggester
from openset.prediction import Prediction
from openset.runtime.threads import one_thread
from openset.serving.payloads import payloads_for
from openset.serving.store.model_files import as_classifier
from openset.serving.store.versions import Version

# A network that takes less for this batch costs less than the requests around it.
_SMALL_BATCH, _SMALL_SECONDS = 16, 0.008


class LiveModel:
    def __init__(self, version: Version, model: EvaluableModel) -> None:
        self.version, self.model, self.payloads = version, model, payloads_for(model.modality)
        self._classifier, self.monitor = as_classifier(model), Monitor(model)
        self.promised = self.monitor.promised
        self.scene_distance = self.monitor.scene_distance
        self.can_cluster = bool(len(model.examples))
        self._is_small = False

    @property
    def has_flat_cost(self) -> bool:
        """Whether a batch of many inputs takes little longer than a batch of one."""
        return self._is_small or self.model.runtime.batches_ahead > 0

    def warm_up(self) -> None:
        """Call this on the thread that will predict, since cuDNN keeps its plans by thread."""
        self.model.runtime.warm_up(self.model.engine.then)
        if self._classifier and self._classifier.device.type == "cpu":
            self._is_small = _is_small(self._classifier)

    def run(self, values: Sequence[Array]) -> Outputs:
        """A small network takes one thread. More would spin on the cores that requests need."""
        with one_thread() if self._is_small else nullcontext():
            return self.model.engine.run(values)

    def predict_embeddings(self, numbers: Sequence[int], vectors: Array) -> list[Prediction]:
        """A prediction's input is its item's number. An export has no separate head to ask."""
        if not (self._classifier and numbers):
            return []
        verdicts = self._classifier.pipeline.predict(torch.from_numpy(vectors))
        return self._classifier.name_verdicts(verdicts, numbers)

    def suggester(self, names: Names | None) -> Suggester | None:
        if self._classifier is None or names is None:
            return None
        return Suggester(self._classifier, names)

    def heat_map(self, sample: Sample, prediction: Prediction, embedding: Array) -> object:
        """The heat map as a data URL, or None."""
        if self._classifier is None:
            return None
        found = Explainer(self._classifier).explain(sample, prediction, embedding)
        return card_of(sample, found)["heat"]


@one_thread()
def _is_small(model: OpenSetClassifier) -> bool:
    values = model.encoder.made_up_values(_SMALL_BATCH).numpy()

    def seconds(count: int) -> float:
        start = time.thread_time()
        model.engine.run(list(values[:count]))
        return time.thread_time() - start

    # One input rules a large network out. The first batch of a size has more to do than the next.
    counts = 1, _SMALL_BATCH
    return all(any(seconds(count) < _SMALL_SECONDS for _ in range(2)) for count in counts)
