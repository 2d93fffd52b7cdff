"""From a stream of predictions to a report on drift."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from openset.data.modality import warn_of_unreadable
from openset.data.sample import Array
from openset.errors import OpenSetError
from openset.loading import load_evaluable
from openset.model.evaluable import EvaluableModel
from openset.model.predictor import Predictor
from openset.monitoring.alarm import DRIFT, Alarm, Evidence, find_outage, find_scenes
from openset.prediction import Prediction
from openset.runtime.files import StrPath
from openset.runtime.messages import counted, percent
from openset.vectors.geometry import unit

Cause = Literal["camera", "new-class", "unclear", "unreadable"]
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
    """One input of a stream. An unreadable input has an error in its prediction."""

    prediction: Prediction
    embedding: Array | None


@dataclass(frozen=True)
class Drift:
    drifted: bool
    n_inputs: int  # the inputs that could be read
    rejected: float | None  # a share of `n_inputs`
    promised: float | None  # None under a fixed threshold
    cause: Cause | None = None
    evidence: Evidence | None = None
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
        heading = "The inputs have drifted."
        state: Literal["unfamiliar", "unreadable"] = "unfamiliar"
        if self.cause == "unreadable":
            heading, state = "Too many inputs are unreadable.", "unreadable"
        share, length = self.evidence[state], self.evidence["stop"] - self.evidence["start"]
        window = f"In one run of {length:,}, {percent(share)} were {state}."
        return [" ".join([heading, *counts, window]), _ADVICE[self.cause]]

    def as_dict(self) -> dict[str, Any]:
        return {**vars(self), "message": " ".join(self.lines)}

    def __repr__(self) -> str:
        return "\n".join(self.lines)


class Monitor:
    def __init__(self, model: EvaluableModel) -> None:
        self._model, self._alarm = model, Alarm(model)
        self.promised = model.reject_rate if model.config.threshold == "calibrated" else None
        self._label_of = {name: label for label, name in enumerate(model.classes)}
        self._means, self.scene_distance = model.drift_reference

    def examine(self, stream: Sequence[Observation], *, only_last: bool = False) -> Drift:
        """With `only_last`, the question is whether the stream is drifting at its end."""
        unreadable = np.array([bool(one.prediction.error) for one in stream], bool)
        found = self._examine_readable([*compress(stream, ~unreadable)], only_last=only_last)
        found = replace(found, n_unreadable=int(unreadable.sum()))
        if found.drifted or not (run := find_outage(unreadable, only_last=only_last)):
            return found
        last = [*compress(stream[run], unreadable[run])][-1].prediction
        evidence: Evidence = {
            "start": run.start,
            "stop": run.stop,
            "last_input": last.input,
            "unreadable": float(unreadable[run].mean()),
            "error": last.error,
        }
        return replace(found, drifted=True, cause="unreadable", evidence=evidence)

    def _examine_readable(self, stream: Sequence[Observation], *, only_last: bool) -> Drift:
        # The user has said to expect the inputs that the catch-all takes.
        stream = [one for one in stream if one.prediction.rejected_by != "catch-all"]
        model, predictions = self._model, [one.prediction for one in stream]
        if not stream:
            return Drift(False, 0, None, self.promised)
        rejected = sum(p.status == "unknown" for p in predictions) / len(stream)
        p_values = np.array([p.p_value for p in predictions], np.float32)
        flagged = p_values <= np.float32(model.reject_rate)
        nearest = np.array([self._label_of[str(p.nearest)] for p in predictions])
        rows = model.task.prepare(torch.from_numpy(np.array([one.embedding for one in stream])))
        scenes, names = find_scenes(rows, self.scene_distance), [p.input for p in predictions]
        if (evidence := self._alarm.first(flagged, nearest, scenes, names, only_last)) is None:
            return Drift(False, len(stream), rejected, self.promised)

        # The inputs after the alarm show the cause better than those before the change.
        start, stop, extra = evidence["start"], evidence["stop"], DRIFT.cause_inputs
        part = slice(min((start + stop) // 2, max(start, len(stream) - extra)), stop + extra)
        labels = torch.from_numpy(nearest[part])
        residuals = rows[part] - self._means[labels]
        cause, moved = _find_cause(residuals, torch.tensor(flagged[part]), labels, len(self._means))
        evidence["accepted_moved"] = moved
        return Drift(True, len(stream), rejected, self.promised, cause, evidence)


def _find_cause(
    residuals: Tensor, flagged: Tensor, nearest: Tensor, n_classes: int
) -> tuple[Cause, float | None]:
    """A changed camera moves every input. A new class leaves the accepted inputs where they were.

    `residuals` lead from each input's nearest class mean to the input. The second result is how
    far the accepted inputs have moved, as a share of the way that the rejects have moved.
    """
    if (~flagged).sum() < DRIFT.min_accepted:
        shares = nearest.bincount() / len(nearest)
        spread = float(1 / shares.square().sum()) / min(n_classes, len(nearest) / 2)
        return "camera" if spread > DRIFT.camera_spread and n_classes > 2 else "unclear", None
    rejects = residuals[flagged]
    # Each reject is measured along the others' direction: along its own, noise would count too.
    of_rejects = (rejects * unit(rejects.sum(0) - rejects)).sum(1).median()
    of_accepted = (residuals[~flagged] @ unit(rejects.sum(0))).median()
    moved = float((of_accepted / of_rejects.clamp_min(torch.finfo().eps)).clamp(0, 1))
    return "camera" if moved > DRIFT.camera_shift else "new-class", moved


def drift(
    model: Predictor | StrPath, inputs: Any, *, device: str = "auto", data_root: StrPath = "data"
) -> Drift:
    """Say whether the inputs stop looking like the calibration examples, or become unreadable.

    Args:
        inputs: The inputs in the order of their arrival, in any form that `predict` takes.
        model, device, data_root: As for `evaluate`.

    Returns:
        Whether the inputs have `drifted` and, if so, the likely `cause` and the `evidence`.

    Example:
        >>> openset.drift("model.ckpt", "last-week/").drifted
    """
    loaded = load_evaluable(model, device)
    samples = list(loaded.modality.read_inputs(inputs, Path(data_root)))
    if not samples:
        raise OpenSetError("the inputs hold no files")
    embedded, verdicts = loaded.predict_all(samples, None, loaded.frozen_cache())
    if len(embedded.errors) == len(samples):
        raise OpenSetError("the inputs hold nothing that can be read")
    warn_of_unreadable(embedded.errors_by_name)
    embeddings = dict(zip(embedded.rows, embedded.embeddings, strict=True))
    predictions = loaded.predictions_of(embedded, verdicts).items()
    return Monitor(loaded).examine([Observation(p, embeddings.get(row)) for row, p in predictions])
