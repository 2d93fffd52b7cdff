"""The service's Prometheus metrics."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Info,
    ProcessCollector,
    generate_latest,
)

_BATCH_SIZES = 1, 2, 4, 8, 16, 32, 64, 128, 256
_GAUGES = {
    "waiting": "Rejects that nobody has reviewed",
    "drifted": "1 while the recent inputs have drifted",
    "promised_reject_rate": "The share of known inputs that the live model is set to reject",
    "store_bytes": "The size of the rejects in the store",
    "version_bytes": "The size of the versions in the store",
    "dropped_rejects": "Rejects that the store had no room for",
}


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        own: dict[str, Any] = {"namespace": "openset", "registry": self._registry}
        predictions = Counter("predictions", "Inputs that were answered", ["status"], **own)
        responses = Counter("responses", "HTTP responses", ["code"], **own)
        # From the label to its counter, without the library's checks for each request.
        self.predictions, self.responses = cache(predictions.labels), cache(responses.labels)
        for status in ("known", "unknown", "error"):
            self.predictions(status)
        self.seconds = Histogram("predict_seconds", "The time that /predict took", **own)
        self.batches = Histogram("batch_size", "Inputs in a batch", buckets=_BATCH_SIZES, **own)
        self._model = Info("model", "The live model", **own)
        self._gauges = {name: Gauge(name, words, **own) for name, words in _GAUGES.items()}

    def text(self, status: Mapping[str, Any]) -> bytes:
        model, store = status["model"], status["store"]
        self._model.info({"id": model["id"]})
        values = {
            "waiting": status["waiting"],
            "drifted": status["drift"]["drifted"],
            "promised_reject_rate": model["reject_rate"] or float("nan"),
            "store_bytes": store["reject_megabytes"] * 1e6,
            "version_bytes": store["version_megabytes"] * 1e6,
            "dropped_rejects": store["dropped"],
        }
        for name, value in values.items():
            self._gauges[name].set(value)
        return generate_latest(self._registry)
