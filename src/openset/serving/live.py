"""The version that is answering, and what it has seen lately."""

from collections import deque
from collections.abc import Iterable
from threading import Lock

from openset.model.recorded import RecordedModel
from openset.monitoring.monitor import Drift, Monitor, Observation
from openset.serving.chore import apart
from openset.serving.payloads import payloads_for
from openset.serving.store.versions import Version

_RECENT_REJECTS = 100  # drift is judged on as many inputs as should hold these
_MAX_RECENT = 10_000


class Live:
    def __init__(self, version: Version, model: RecordedModel) -> None:
        self.version, self.model, self.payloads = version, model, payloads_for(model.modality)
        self.promised = model.reject_rate if model.config.threshold == "calibrated" else None
        self._monitor = Monitor(model)
        length = min(round(_RECENT_REJECTS / model.reject_rate), _MAX_RECENT)
        self._recent: deque[Observation] = deque(maxlen=length)
        self._adding, self._examining = Lock(), Lock()
        self._drift, self._is_stale = self._monitor.examine([]), False

    def observe(self, observations: Iterable[Observation]) -> None:
        with self._adding:
            self._recent.extend(observations)
            self._is_stale = True

    def drift(self) -> Drift:
        with self._examining:
            with self._adding:
                stream, self._is_stale = list(self._recent) if self._is_stale else None, False
            if stream:
                self._drift = apart(self._monitor.examine, stream, only_last=True)
            return self._drift
