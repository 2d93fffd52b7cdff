"""Follows the service's inputs for Monitor, whether or not anybody is looking."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import asdict
from threading import Event, Lock, Thread
from typing import Any, NamedTuple

import numpy as np

from openset.data.sample import Array, Sample
from openset.monitoring.drift import Drift, Observation
from openset.monitoring.looks import NO_LOOKS, glimpse_of, looks_of
from openset.monitoring.tracker import Condition, Tracker
from openset.prediction import Prediction
from openset.runtime.messages import log
from openset.serving.background import run_in_new_thread
from openset.serving.live import LiveModel
from openset.serving.store.store import Store

SECONDS = 1.0
_SECONDS_BETWEEN_SAVES = 60
_MAX_PENDING = 10_000
_SHOWN, _SHOWN_CAUGHT = 6, 24
_EVERY, _SAMPLED = 5, 60  # every fifth input may be shown, and so many of those are held


class Seen(NamedTuple):
    sample: Sample
    prediction: Prediction
    embedding: Array | None = None
    values: Array | None = None


class DriftWatch:
    """The pictures that it shows are only in memory, since nobody has asked to store them."""

    def __init__(
        self,
        store: Store,
        live: LiveModel,
        shows_inputs: bool,
        on_change: Callable[[LiveModel, Condition, Drift], None],
    ) -> None:
        self._store, self._shows_inputs, self._on_change = store, shows_inputs, on_change
        self._pending: deque[tuple[LiveModel, Observation]] = deque(maxlen=_MAX_PENDING)
        self._sampled: deque[tuple[float, Sample]] = deque(maxlen=_SAMPLED)
        self._caught: deque[Sample] = deque(maxlen=_SHOWN_CAUGHT)
        self._earlier: list[Sample] = []
        self._count, self._last_save = 0, time.monotonic()
        self._lock, self._closed = Lock(), Event()
        self._saved = saved = store.events.monitor()
        usual = np.array(saved.get("usual", []), np.float32).reshape(-1, NO_LOOKS.shape[1])
        self._begin(live, Condition(**saved.get("condition", {})), usual)
        self._thread = Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        with self._lock:
            self._catch_up()
            self._save()

    def observe(self, live: LiveModel, seen: Seen) -> None:
        """It never blocks, and leaves all but a little copying to another thread."""
        sample, prediction, embedding, values = seen
        pixels, moment = values if live.model.modality.has_pixels else None, time.time()
        glimpse = None if pixels is None else glimpse_of(pixels)
        self._pending.append((live, Observation(prediction, embedding, glimpse, moment)))
        is_caught, is_sampled = prediction.rejected_by == "catch-all", not self._count % _EVERY
        self._count += not prediction.error
        if self._shows_inputs and (is_caught or is_sampled) and not prediction.error:
            # The upload itself may be large.
            shown = sample if pixels is None else sample.with_values(pixels)
            if is_caught:
                self._caught.append(shown)
            if is_sampled:
                self._sampled.append((moment, shown))

    def follow(self, live: LiveModel) -> None:
        """Another version has gone live. An alarm stays until that version's inputs end it."""
        with self._lock:
            self._catch_up()
            self._begin(live, self._tracker.condition, self._tracker.usual)
            self._caught.clear()

    def status(self) -> dict[str, Any]:
        with self._lock:
            self._catch_up()
            report, condition = self._report, self._tracker.condition
        silence = None
        if not (report.n_inputs or report.n_unreadable or report.n_caught):
            silence = self._silence
        status = report.as_dict() | {"state": condition.state, "since": condition.since}
        if silence:
            status["message"] = f"{status['message']} {silence}" if report.drifted else silence
        return status | {"silence": silence}

    def pictures(self) -> dict[str, list[str | list[str]]]:
        with self._lock:
            self._catch_up()
            recent = [sample for _, sample in [*self._sampled][-_SHOWN:]]
            earlier = [sample for sample in self._earlier if sample not in recent]
            shown = {"earlier": earlier, "recent": recent, "caught": [*self._caught][::-1]}
        preview = self._live.model.modality.preview
        return {title: [*map(preview, samples)] for title, samples in shown.items()}

    def _begin(self, live: LiveModel, condition: Condition, usual: Array) -> None:
        self._live, self._tracker = live, Tracker(live.monitor, condition, usual)
        self._report, number = self._tracker.report(), live.version.number
        self._silence = "There have been no inputs yet."
        if self._store.events.note_live(number):
            self._silence = f"No inputs since version {number} went live."
        elif self._store.counts.has_any():
            self._silence = "No inputs since the service started again."

    def _run(self) -> None:
        while not self._closed.wait(SECONDS):
            try:
                with self._lock:
                    self._catch_up()
            except Exception:  # the next inputs must still be watched
                log.exception("Could not test the inputs for drift.")

    def _catch_up(self) -> None:
        taken = [self._pending.popleft() for _ in range(len(self._pending))]
        if stream := [observation for live, observation in taken if live is self._live]:
            run_in_new_thread(self._advance, stream)

    def _advance(self, stream: list[Observation]) -> None:
        """An observation comes with a glimpse in place of its look."""
        looks = iter(looks_of([one.look for one in stream if one.look is not None]))
        stream = [one if one.look is None else one._replace(look=next(looks)) for one in stream]
        before = self._tracker.condition
        begun = self._tracker.advance(stream)
        self._report, now = self._tracker.report(), self._tracker.condition
        sampled, since = [*self._sampled], now.since or 0
        if now.state != "changed":
            usual = [sample for moment, sample in sampled if moment >= since][:_SHOWN]
            self._earlier = usual if len(usual) == _SHOWN else self._earlier
        elif begun and before.state != "changed":
            ends = before.since or 0, since
            usual = [sample for moment, sample in sampled if ends[0] <= moment < ends[1]]
            self._earlier = usual[-_SHOWN:] or self._earlier
        has_other_cause = (now.cause, now.change) != (before.cause, before.change)
        if begun or has_other_cause or time.monotonic() - self._last_save > _SECONDS_BETWEEN_SAVES:
            self._save()
        for condition in begun:
            self._on_change(self._live, condition, self._report)

    def _save(self) -> None:
        usual = self._tracker.usual.astype(float).round(3).tolist()
        if (state := {"condition": asdict(self._tracker.condition), "usual": usual}) != self._saved:
            self._store.events.set_monitor(state)
        self._saved, self._last_save = state, time.monotonic()
