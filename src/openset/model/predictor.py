"""From inputs to predictions, for any runtime. Imports no torch."""

import ctypes
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self
from weakref import WeakSet

import numpy as np

from openset.data.modality import Modality, warn_of_unreadable
from openset.data.prefetch import read_batches
from openset.data.sample import Array, Sample
from openset.errors import OpenSetError, UnreadableInputError
from openset.prediction import STAGES, Prediction, Predictions
from openset.runtime.files import StrPath
from openset.runtime.messages import counted, listing, log, percent


class Judged(NamedTuple):
    """Of a batch, as arrays or tensors on the CPU."""

    verdicts: Sequence[Any]  # the five columns of `Verdicts`
    embeddings: Any


_alive: WeakSet["Predictor"] = WeakSet()


def _keep_inherited() -> None:
    """In a forked child. To free a session, ONNX Runtime waits for threads that the child lacks."""
    for predictor in _alive:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(predictor))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_inherited)


class Predictor(ABC):
    classes: list[str]
    modality: Modality

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        _alive.add(predictor := super().__new__(cls))
        return predictor

    @property
    @abstractmethod
    def id(self) -> str:
        """Twelve hexadecimal digits, from the model's content."""

    @property
    @abstractmethod
    def reject_rate(self) -> float:
        """The rate that was asked for, or the lowest one that can be kept."""

    @property
    @abstractmethod
    def n_features(self) -> int:
        """The length of an embedding."""

    @property
    @abstractmethod
    def lowest_rate(self) -> float:
        """The lowest reject rate that the calibration data can keep."""

    @property
    def batch_size(self) -> int:
        return self.modality.batch_size

    @abstractmethod
    def report_device(self) -> None:
        """Say where it runs, and in which precision."""

    @abstractmethod
    def judge_batch(self, batch: Array, reject_rate: float | None) -> Judged:
        """From values as the modality reads them."""

    def describe(self, kind: str, *facts: str) -> str:
        """For `repr`."""
        classes = f"{counted(len(self.classes), 'class')}: {listing(self.classes, 5)}"
        return f"<{kind} {self.id}: {'; '.join([classes, *facts])}>"

    def predict(self, inputs: Any, *, reject_rate: float | None = None) -> Predictions:
        """One prediction per input: paths, folders, PIL images, arrays or tensors.

        `reject_rate` overrides the model's own rate or threshold.
        """
        return Predictions(self.stream(inputs, reject_rate=reject_rate))

    def stream(
        self, inputs: Any, *, reject_rate: float | None = None, data_root: StrPath = "data"
    ) -> Iterator[Prediction]:
        """The same as `predict`, one at a time and in constant memory."""
        self.check_rate(reject_rate)
        self.report_device()
        return self.judge_samples(self.modality.read_inputs(inputs, Path(data_root)), reject_rate)

    def embed(self, inputs: Any) -> Array:
        """A float32 row for each input of `predict`. One that cannot be read is NaN."""
        rows, errors = [np.empty((0, self.n_features), np.float32)], {}
        samples = self.modality.read_inputs(inputs, Path("data"))
        for prediction, embedding in self.judge_and_embed(samples, None):
            if embedding is None:
                errors[prediction.input] = str(prediction.error)
                embedding = np.full(self.n_features, np.nan, np.float32)
            rows.append(embedding[None])
        warn_of_unreadable(errors)
        return np.concatenate(rows)

    def check_rate(self, rate: float | None) -> None:
        """Refuse a rate that is no share, and say so if it is too low to keep."""
        if rate is None:
            return
        if not 0 < rate < 1:
            raise OpenSetError(f"a reject rate lies between 0 and 1, such as 0.05; not {rate}")
        if rate < self.lowest_rate:
            log.warning(
                "A reject rate of %s needs %d independent held-out examples, and this model has "
                "%d. It rejects at %s, the lowest rate that it can keep.",
                percent(rate),
                math.ceil(1 / rate - 1),
                round(1 / self.lowest_rate - 1),
                percent(self.lowest_rate),
            )

    def name_verdicts(
        self, verdicts: Sequence[Any], names: Iterable[str | int]
    ) -> list[Prediction]:
        rows = zip(names, *(column.tolist() for column in verdicts), strict=True)
        return [self._prediction(*row) for row in rows]

    def judge_samples(self, samples: Iterable[Sample], rate: float | None) -> Iterator[Prediction]:
        return (prediction for prediction, _ in self.judge_and_embed(samples, rate))

    def judge_and_embed(
        self, samples: Iterable[Sample], rate: float | None
    ) -> Iterator[tuple[Prediction, Array | None]]:
        for batch in read_batches(samples, self.modality.read, self.batch_size):
            readable = {s: values for s, values in batch if isinstance(values, np.ndarray)}
            results: Iterator[tuple[Prediction, Array]] = iter(())
            if readable:
                verdicts, embeddings = self.judge_batch(np.stack(list(readable.values())), rate)
                predictions = self.name_verdicts(verdicts, (s.name for s in readable))
                results = zip(predictions, np.asarray(embeddings), strict=True)
            for sample, outcome in batch:
                if isinstance(outcome, UnreadableInputError):
                    yield Prediction(sample.name, "error", error=str(outcome)), None
                else:
                    yield next(results)

    def _prediction(
        self, name: str | int, nearest: int, confidence: float, score: float, p: float, stage: int
    ) -> Prediction:
        if not math.isfinite(score):
            return Prediction(name, "error", error="the model's output for it is NaN or infinite")
        return Prediction(
            input=name,
            status="unknown" if stage else "known",
            label=None if stage else self.classes[nearest],
            nearest=self.classes[nearest],
            confidence=as_decimal(confidence),
            score=as_decimal(score),
            p_value=as_decimal(p),
            rejected_by=STAGES[stage],
        )


def as_decimal(value: float) -> float:
    """The shortest decimal that is this float32, so that a p-value of 1/20 reads 0.05."""
    return float(str(np.float32(value)))
