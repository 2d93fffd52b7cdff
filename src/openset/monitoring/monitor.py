"""From a stream of predictions to a report on drift."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch

from openset.data.sample import Array
from openset.model.evaluable import EvaluableModel
from openset.monitoring.alarm import Alarm, find_outage
from openset.monitoring.cause import Cause, find_cause
from openset.monitoring.scenes import find_scenes
from openset.prediction import Prediction
from openset.runtime.messages import counted, percent

_CAUSE_ROWS = 100
_ADVICE: dict[Cause, str] = {
    "camera": "The accepted inputs have changed too, as with another camera, light or place. "
    "Undo that change, or label some recent inputs and run `openset calibrate` on them.",
    "new-class": "The accepted inputs look as before, so something new has probably arrived. "
    "Review the rejects, and name it.",
    "unclear": "Too few inputs were accepted to tell a changed camera from something new. Look at "
    "the rejects: name them if they are new, or run `openset calibrate` if they are known.",
    "unreadable": "Check the camera or the program that makes them. `openset predict` gives the "
    "reason for each.",
}


class Observation(NamedTuple):
    """An input that could not be read is one too: its prediction has an error."""

    prediction: Prediction
    embedding: Array | None


@dataclass(frozen=True)
class Drift:
    drifted: bool
    n_inputs: int  # that could be read
    rejected: float | None  # the share of them
    promised: float | None  # None under a fixed threshold
    cause: Cause | None = None
    evidence: dict[str, Any] | None = None  # of the first window that alarmed
    n_unreadable: int = 0

    @property
    def lines(self) -> list[str]:
        counts, doubt = [], []
        if self.n_unreadable:
            counts.append(f"{counted(self.n_unreadable, 'input')} could not be read.")
        if self.rejected is not None:
            inputs = counted(self.n_inputs, "other input" if self.n_unreadable else "input")
            promise = f", where {percent(self.promised)} was promised" if self.promised else ""
            counts.append(f"{percent(self.rejected)} of {inputs} were rejected{promise}.")
            if self.promised and self.rejected > 2 * self.promised:
                doubt.append("That is many, but more inputs are needed to be sure.")
        if not (self.cause and self.evidence):
            if self.rejected is None:
                return counts or ["There have been no inputs yet."]
            return [" ".join(["No drift is evident.", *counts, *doubt])]
        heading, state = "The inputs have drifted.", "unfamiliar"
        if self.cause == "unreadable":
            heading, state = "Too many inputs are unreadable.", "unreadable"
        share, start, stop = (self.evidence[key] for key in (state, "start", "stop"))
        window = f"In one run of {stop - start:,}, {percent(share)} were {state}."
        return [" ".join([heading, *counts, window]), _ADVICE[self.cause]]

    def as_dict(self) -> dict[str, Any]:
        return {**vars(self), "message": " ".join(self.lines)}

    def __repr__(self) -> str:
        return "\n".join(self.lines)


class Monitor:
    def __init__(self, model: EvaluableModel) -> None:
        self._model, self._alarm = model, Alarm(model)
        self._label_of = {name: label for label, name in enumerate(model.classes)}
        self._means, self._tight = model.drift_reference

    def examine(self, stream: Sequence[Observation], *, only_last: bool = False) -> Drift:
        """With `only_last`, it asks whether the stream is drifting now, and not whether it has."""
        unreadable = np.array([bool(one.prediction.error) for one in stream], bool)
        found = self._examine_readable([*compress(stream, ~unreadable)], only_last=only_last)
        found = replace(found, n_unreadable=int(unreadable.sum()))
        if found.drifted or not (run := find_outage(unreadable, only_last=only_last)):
            return found
        last = [*compress(stream[run], unreadable[run])][-1].prediction
        evidence = {
            "start": run.start,
            "stop": run.stop,
            "last_input": last.input,
            "unreadable": float(unreadable[run].mean()),
            "error": last.error,
        }
        return replace(found, drifted=True, cause="unreadable", evidence=evidence)

    def _examine_readable(self, stream: Sequence[Observation], *, only_last: bool) -> Drift:
        # What the catch-all takes is what the user has said to expect.
        stream = [one for one in stream if one.prediction.rejected_by != "catch-all"]
        model, predictions = self._model, [one.prediction for one in stream]
        promised = model.reject_rate if model.config.threshold == "calibrated" else None
        if not stream:
            return Drift(False, 0, None, promised)
        rejected = sum(p.status == "unknown" for p in predictions) / len(stream)
        flagged = np.array([p.p_value for p in predictions], np.float32) <= np.float32(
            model.reject_rate
        )
        nearest = np.array([self._label_of[str(p.nearest)] for p in predictions])
        rows = model.task.prepare(torch.from_numpy(np.array([one.embedding for one in stream])))
        scenes = find_scenes(rows, self._tight)
        window = self._alarm.first(flagged, nearest, scenes, only_last=only_last)
        if window is None:
            return Drift(False, len(stream), rejected, promised)

        # What came after the alarm shows the cause better than what came before the change.
        middle = (window.start + window.stop) // 2
        part = slice(
            min(middle, max(window.start, len(stream) - _CAUSE_ROWS)), window.stop + _CAUSE_ROWS
        )
        labels = torch.from_numpy(nearest[part])
        residuals = rows[part] - self._means[labels]
        cause, moved = find_cause(residuals, torch.tensor(flagged[part]), labels, len(self._means))
        evidence = {
            "start": window.start,
            "stop": window.stop,
            "last_input": predictions[window.stop - 1].input,
            "unfamiliar": window.share,
            "expected": window.expected,
            "independent_inputs": round(window.independent),
            "accepted_moved": moved,
        }
        return Drift(True, len(stream), rejected, promised, cause, evidence)
