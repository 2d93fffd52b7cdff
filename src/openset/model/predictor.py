"""From inputs to predictions, for any runtime. Imports no torch."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from openset.data.modality import Modality
from openset.data.prefetch import read_batches
from openset.data.sample import Array, Sample
from openset.errors import OpenSetError, UnreadableInputError
from openset.prediction import STAGES, Prediction
from openset.runtime.files import StrPath
from openset.runtime.messages import log, percent


class Predictor(ABC):
    classes: list[str]
    modality: Modality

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
    def _judge_batch(self, batch: Array, reject_rate: float | None) -> Sequence[Any]:
        """The five columns of `Verdicts`, as arrays or tensors."""

    def predict(self, inputs: Any, *, reject_rate: float | None = None) -> list[Prediction]:
        """One prediction per input: paths, folders, PIL images, arrays or tensors.

        `reject_rate` overrides the model's own rate or threshold.
        """
        return list(self.stream(inputs, reject_rate=reject_rate))

    def stream(
        self, inputs: Any, *, reject_rate: float | None = None, data_root: StrPath = "data"
    ) -> Iterator[Prediction]:
        """The same as `predict`, one at a time and in constant memory."""
        self.check_rate(reject_rate)
        self.report_device()
        return self.judge_samples(self.modality.read_inputs(inputs, Path(data_root)), reject_rate)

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
        for batch in read_batches(samples, self.modality.read, self.batch_size):
            readable = {s: values for s, values in batch if isinstance(values, np.ndarray)}
            predictions: Iterator[Prediction] = iter(())
            if readable:
                verdicts = self._judge_batch(np.stack(list(readable.values())), rate)
                predictions = iter(self.name_verdicts(verdicts, (s.name for s in readable)))
            for sample, outcome in batch:
                if isinstance(outcome, UnreadableInputError):
                    yield Prediction(sample.name, "error", error=str(outcome))
                else:
                    yield next(predictions)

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
