"""From a stream of predictions to a report on drift."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from openset.data.images.video.opening import Stream
from openset.data.modality import warn_of_unreadable
from openset.data.sample import Array, Sample
from openset.errors import OpenSetError, UnreadableInputError
from openset.loading import load_evaluable
from openset.model.evaluable import EvaluableModel
from openset.model.predictor import Predictor
from openset.monitoring.alarm import DRIFT, Alarm, Evidence, find_outage, find_scenes
from openset.monitoring.causes import Cause, Diagnosis, diagnose
from openset.monitoring.looks import NO_LOOKS, Change, glimpse_of, looks_of, looks_of_examples
from openset.objects.predicting import Options, parts_of
from openset.prediction import Prediction
from openset.runtime.files import StrPath
from openset.runtime.messages import counted, listing, percent

_ADVICE: dict[Cause, str] = {
    "camera": "That comes with another camera, light or place. "
    "Undo the change, or label some recent inputs and run `openset calibrate` on them.",
    "new-class": "Something new has probably arrived. Review the rejects, and name it.",
    "unclear": "Too few inputs were accepted to tell a changed camera from something new. Look at "
    "the rejects: name them if they are new, or run `openset calibrate` if they are known.",
    "unreadable": "Check the camera or the program that makes them. `openset predict` gives the "
    "reason for each.",
}
CHANGES: dict[Change, str] = {
    "darker": "The pictures are darker.",
    "brighter": "The pictures are brighter.",
    "blurred": "The pictures are blurred.",
    "grainy": "The pictures are grainier or sharper.",
    "tinted": "The pictures have other colours.",
    "flatter": "The pictures have less contrast.",
    "harsher": "The pictures have more contrast.",
}


class Observation(NamedTuple):
    """One input of a stream. An unreadable input has an error in its prediction."""

    prediction: Prediction
    embedding: Array | None
    look: Array | None = None  # of a picture
    moment: float = 0  # of its arrival at a service


def is_watched(observation: Observation) -> bool:
    """The user has said to expect the inputs that the catch-all takes."""
    return not observation.prediction.error and observation.prediction.rejected_by != "catch-all"


def unreadable_in(stream: Sequence[Observation]) -> Array:
    return np.array([bool(one.prediction.error) for one in stream], bool)


def looks_in(stream: Sequence[Observation]) -> Array:
    return np.array([one.look for one in stream if one.look is not None])


@dataclass(frozen=True)
class Drift:
    drifted: bool
    n_inputs: int  # the inputs that could be read
    rejected: float | None  # a share of `n_inputs`
    promised: float | None  # None under a fixed threshold
    cause: Cause | None = None
    evidence: Evidence | None = None
    n_unreadable: int = 0
    change: Change | None = None  # of the pictures' look
    n_caught: int = 0  # by the catch-all; these are not among `n_inputs`

    @property
    def lines(self) -> list[str]:
        counts, doubt = [], []
        if self.n_unreadable:
            counts.append(f"{counted(self.n_unreadable, 'input')} could not be read.")
        if self.n_caught:
            counts.append(f"The catch-all took {counted(self.n_caught, 'input')}.")
        if self.rejected is not None:
            inputs = counted(self.n_inputs, "other input" if counts else "input")
            promise = f", where {percent(self.promised)} was promised" if self.promised else ""
            counts.append(f"{percent(self.rejected)} of {inputs} were rejected{promise}.")
            if self.promised and self.rejected > 2 * self.promised:
                doubt.append("That is many, but more inputs are needed to be sure.")
        if not (self.cause and self.evidence):
            if self.rejected is None:
                return counts or ["There have been no inputs yet."]
            return [" ".join(["No drift is evident.", *counts, *doubt])]
        heading = "The inputs have drifted."
        if self.cause == "camera":
            heading += f" {CHANGES[self.change] if self.change else 'They have all changed.'}"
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
        self._model, self._alarm, self.rate = model, Alarm(model), model.reject_rate
        self.promised = self.rate if model.config.threshold == "calibrated" else None
        self._label_of = {name: label for label, name in enumerate(model.classes)}
        self._means, self.scene_distance = model.drift_reference
        is_known = model.examples.labels < len(model.classes)
        self._looks = looks_of_examples(model.examples.fingerprints[is_known].numpy())

    def examine(
        self, stream: Sequence[Observation], read_looks: Callable[[Array], Array] | None = None
    ) -> Drift:
        """Has the stream drifted at any point? `read_looks` gives the looks of some of its rows."""
        counts, rows = self.count(stream), np.flatnonzero([*map(is_watched, stream)])
        if evidence := self.find_alarm(watched := [*filter(is_watched, stream)]):
            # The inputs after the alarm show the cause better than those before the change.
            start, stop, extra = evidence["start"], evidence["stop"], DRIFT.cause_inputs
            part = slice(min((start + stop) // 2, max(start, len(rows) - extra)), stop + extra)
            earlier, looks = (
                read_looks(some[-extra:]) if read_looks else NO_LOOKS
                for some in (rows[:start], rows[part])
            )
            cause, change, evidence["accepted_moved"] = self.diagnose(watched[part], earlier, looks)
            return replace(counts, drifted=True, cause=cause, change=change, evidence=evidence)
        if run := find_outage(unreadable_in(stream), only_last=False):
            evidence = self.outage_evidence(stream, run)
            return replace(counts, drifted=True, cause="unreadable", evidence=evidence)
        return counts

    def count(self, stream: Sequence[Observation]) -> Drift:
        """The counts alone, with no test."""
        statuses = [one.prediction.status for one in stream if is_watched(one)]
        errors = sum(bool(one.prediction.error) for one in stream)
        share = statuses.count("unknown") / len(statuses) if statuses else None
        counts = Drift(False, len(statuses), share, self.promised, n_unreadable=errors)
        return replace(counts, n_caught=len(stream) - len(statuses) - errors)

    def flagged(self, stream: Sequence[Observation]) -> Array:
        """The unfamiliar inputs, which a calibrated threshold rejects."""
        p_values = [one.prediction.p_value if is_watched(one) else 1 for one in stream]
        return np.array(p_values, np.float32) <= np.float32(self.rate)

    def find_alarm(self, watched: Sequence[Observation], least_stop: int = 0) -> Evidence | None:
        if not watched:
            return None
        return self._alarm.first(
            self.flagged(watched),
            self._nearest(watched).numpy(),
            lambda: find_scenes(self._rows(watched), self.scene_distance),
            [one.prediction.name for one in watched],
            least_stop,
        )

    def diagnose(
        self, changed: Sequence[Observation], earlier: Array, looks: Array | None = None
    ) -> Diagnosis:
        """`earlier` are the looks from before the change."""
        nearest, flagged = self._nearest(changed), torch.from_numpy(self.flagged(changed))
        residuals = self._rows(changed) - self._means[nearest]
        looks = looks_in(changed) if looks is None else looks
        return diagnose(
            residuals, flagged, nearest, len(self._means), looks, [earlier, self._looks]
        )

    def outage_evidence(self, stream: Sequence[Observation], run: slice) -> Evidence:
        failed = [one.prediction for one in stream[run] if one.prediction.error]
        return {
            "start": run.start,
            "stop": run.stop,
            "last_input": failed[-1].name,
            "unreadable": len(failed) / (run.stop - run.start),
            "error": failed[-1].error,
        }

    def _nearest(self, watched: Sequence[Observation]) -> Tensor:
        return torch.tensor([self._label_of[str(one.prediction.nearest)] for one in watched])

    def _rows(self, watched: Sequence[Observation]) -> Tensor:
        embeddings = np.array([one.embedding for one in watched])
        return self._model.task.prepare(torch.from_numpy(embeddings))


def drift(
    model: Predictor | StrPath,
    inputs: Any,
    *,
    fps: float | None = None,
    device: str = "auto",
    data_root: StrPath = "data",
) -> Drift:
    """Say whether the inputs stop looking like the calibration examples, or become unreadable.

    Args:
        inputs: The inputs in the order of their arrival, in any form that `predict` takes.
        fps: How many frames of a video to take each second. The default is 5.
        model, device, data_root: As for `evaluate`.

    Returns:
        Whether the inputs have `drifted` and, if so, the likely `cause` and the `evidence`.

    Example:
        >>> openset.drift("model.ckpt", "last-week/").drifted
    """
    loaded = load_evaluable(model, device)
    given = list(loaded.modality.read_footage(inputs, Path(data_root)))
    if not given:
        raise OpenSetError("the inputs hold no files")
    if any(isinstance(one.source, Stream) for one in given):
        raise OpenSetError("`drift` needs inputs that end; the service follows a camera's pictures")
    samples: list[Sample] = []
    stream: list[Observation] = []
    for part in parts_of(given, Options(fps=fps).fps):
        samples += (some := list(part))
        stream += _observed(loaded, some)
    errors = {one.prediction.name: one.prediction.error for one in stream if one.prediction.error}
    if all(one.prediction.error for one in stream):
        raise OpenSetError(
            f"the inputs hold nothing that can be read: {listing(errors.values(), 1)}"
        )
    warn_of_unreadable(errors)

    def read_looks(rows: Array) -> Array:
        return _read_looks(loaded, [samples[row] for row in rows])

    return Monitor(loaded).examine(stream, read_looks if loaded.modality.has_pixels else None)


def _observed(model: EvaluableModel, samples: Sequence[Sample]) -> list[Observation]:
    if samples[0].frame is not None:  # frames come in many small parts, and seldom twice
        return [Observation(*pair) for pair in model.predict_and_embed(samples, None)]
    embedded, verdicts = model.predict_all(samples, None, model.frozen_cache())
    embeddings = dict(zip(embedded.rows, embedded.embeddings, strict=True))
    predictions = model.predictions_of(embedded, verdicts).items()
    return [Observation(p, embeddings.get(row)) for row, p in predictions]


def _read_looks(model: EvaluableModel, samples: Sequence[Sample]) -> Array:
    glimpses = []
    for sample in samples:
        with suppress(UnreadableInputError):
            glimpses.append(glimpse_of(model.modality.read(sample)))
    return looks_of(glimpses)
