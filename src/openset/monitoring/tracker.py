"""The state of a stream that goes on: fine, changed or recovered, and since when."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from openset.data.sample import Array
from openset.monitoring.alarm import DRIFT, Evidence, find_outage
from openset.monitoring.causes import Cause
from openset.monitoring.drift import (
    Drift,
    Monitor,
    Observation,
    is_watched,
    looks_in,
    unreadable_in,
)
from openset.monitoring.looks import NO_LOOKS, TUNED, Change

Phase = Literal["fine", "changed", "recovered"]
_RECENT_REJECTS = 100  # the stream is kept for as many inputs as are expected to hold these
_MAX_RECENT = 10_000
_MAX_USUAL, _FEW_REJECTS = 300, 5
_UNPROVEN = 100  # the latest inputs may be the start of a change that no test shows yet


@dataclass(frozen=True)
class Condition:
    """It holds plain values, so that it can be stored. After a recovery, the cause is the last."""

    state: Phase = "fine"
    since: float | None = None
    cause: Cause | None = None
    change: Change | None = None
    evidence: Evidence | None = None
    share: float = 0  # of the inputs that were unfamiliar, or unreadable, while they had changed


class Tracker:
    """The condition outlasts its stream: only inputs that are normal again end an alarm."""

    def __init__(self, monitor: Monitor, condition: Condition, usual: Array = NO_LOOKS) -> None:
        """`usual` are the looks of inputs from before any change."""
        self._monitor, self.condition, self.usual = monitor, condition, usual
        self._length = min(round(_RECENT_REJECTS / monitor.rate), _MAX_RECENT)
        self._stream: list[Observation] = []  # since the condition began
        self._proof = 0  # how many of those it took to raise the alarm

    def advance(self, observations: Sequence[Observation]) -> list[Condition]:
        """Returns each condition that began."""
        begun = []
        # In steps, so that the states do not depend on how many inputs come at once.
        for start in range(0, len(observations), DRIFT.cause_inputs):
            self._stream += observations[start : start + DRIFT.cause_inputs]
            self._cut(max(0, len(self._stream) - self._length))
            if self.condition.state != "changed" and self._find_alarm():
                begun.append(self.condition)
            if self.condition.state == "changed" and self._find_recovery():
                begun.append(self.condition)
        return begun

    def report(self) -> Drift:
        counts, now = self._monitor.count(self._stream), self.condition
        if now.state != "changed":
            return counts
        return replace(
            counts, drifted=True, cause=now.cause, change=now.change, evidence=now.evidence
        )

    def _find_alarm(self) -> bool:
        rows = np.flatnonzero([*map(is_watched, self._stream)])
        watched = [self._stream[row] for row in rows]
        if evidence := self._monitor.find_alarm(watched, least_stop=len(rows) - _UNPROVEN):
            flagged = self._monitor.flagged(watched[: evidence["stop"]])
            gains = _log_ratios(flagged, evidence["unfamiliar"], self._monitor.rate)
            start, stop = rows[_best_suffix(gains)], rows[evidence["stop"] - 1] + 1
            cause: Cause = "unclear"
        elif run := find_outage(unreadable_in(self._stream), only_last=True):
            evidence, cause = self._monitor.outage_evidence(self._stream, run), "unreadable"
            start = run.start + int(unreadable_in(self._stream[run]).argmax())
            stop = run.stop
        else:
            self._remember_usual(len(self._stream) - _UNPROVEN)
            return False
        self._remember_usual(start)
        share = evidence.get("unfamiliar") or evidence["unreadable"]
        since = self._stream[start].moment or time.time()
        self.condition = Condition("changed", since, cause, None, evidence, share)
        self._proof = stop
        self._cut(start)
        self._update_cause(self._stream)
        return True

    def _find_recovery(self) -> bool:
        """A sequential test of the promised share against the share during the change."""
        is_outage, rate = self.condition.cause == "unreadable", self._monitor.rate
        rows = np.flatnonzero([is_outage or not one.prediction.error for one in self._stream])
        counted = [self._stream[row] for row in rows]
        bad = unreadable_in(counted) if is_outage else self._monitor.flagged(counted)
        gains = -_log_ratios(bad, self.condition.share, rate)
        evidence, lengths = _suffix_sums(gains), np.arange(len(bad), 0, -1)
        is_proof = evidence > (0 if self._has_usual_look() else DRIFT.recovery_evidence)
        is_proof &= (lengths >= DRIFT.recovery_inputs) & (rows >= self._proof - 1)
        is_proof &= _suffix_sums(bad) <= DRIFT.recovery_ratio * rate * lengths
        start = int(rows[evidence.argmax()]) if len(rows) else 0
        if not is_proof.any():
            is_calming = (evidence > DRIFT.recovery_evidence / 2).any()
            self._update_cause(self._stream[:start] if is_calming else self._stream)
            return False
        since = self._stream[start].moment or time.time()
        self.condition = replace(self.condition, state="recovered", since=since)
        self._cut(start)
        return True

    def _has_usual_look(self) -> bool:
        """Whether a change of look has ended, which shows sooner than a small fall in rejects."""
        latest = [*filter(is_watched, self._stream)][-DRIFT.recovery_inputs :]
        if not (self.condition.change and len(latest) == DRIFT.recovery_inputs):
            return False
        return self._monitor.diagnose(latest, self.usual).change is None

    def _update_cause(self, changed: Sequence[Observation]) -> None:
        """The latest inputs show the cause best, and one cause may follow another."""
        recent = [*filter(is_watched, changed)][-DRIFT.cause_inputs :]
        flagged, now = self._monitor.flagged(recent), self.condition
        if now.cause == "unreadable" or now.evidence is None or flagged.sum() < _FEW_REJECTS:
            return
        cause, change, moved = self._monitor.diagnose(recent, self.usual)
        is_calm = (
            flagged[-DRIFT.recovery_inputs :].mean() <= DRIFT.recovery_ratio * self._monitor.rate
        )
        if now.change and not change and is_calm:  # the change is ending, and has no new cause
            return
        evidence, share = now.evidence | {"accepted_moved": moved}, float(flagged.mean())
        self.condition = replace(now, cause=cause, change=change, evidence=evidence, share=share)

    def _remember_usual(self, count: int) -> None:
        earlier = self._stream[: max(0, count)][-_MAX_USUAL:]
        if len(looks := looks_in(earlier)) >= max(TUNED.min_pictures, len(self.usual) / 2):
            self.usual = looks

    def _cut(self, start: int) -> None:
        del self._stream[:start]
        self._proof = max(0, self._proof - start)


def _log_ratios(events: Array, share: float, rate: float) -> Array:
    """For each input, how much better the raised share explains it than the promised rate."""
    raised = float(np.clip(share, min(DRIFT.min_ratio * rate, (1 + rate) / 2), (9 + rate) / 10))
    return np.asarray(np.log(np.where(events, raised / rate, (1 - raised) / (1 - rate))))


def _suffix_sums(values: Array) -> Array:
    return np.asarray(values[::-1].cumsum()[::-1])


def _best_suffix(gains: Array) -> int:
    """The most likely point of a change, as in Page's CUSUM."""
    return int(_suffix_sums(gains).argmax())
