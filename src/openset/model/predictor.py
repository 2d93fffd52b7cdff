"""From inputs to predictions, for any runtime. Imports no torch."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from openset.data.modality import Modality, warn_of_unreadable
from openset.data.sample import Array, Sample
from openset.engine.decoder import Decoder
from openset.engine.engine import Embedded, Engine
from openset.engine.runtime import Outputs, Runtime
from openset.engine.sharing import SharedEngine
from openset.errors import OpenSetError
from openset.objects.predicting import Options, ScenePredictor, parts_of
from openset.objects.spans import Span, spans_of
from openset.prediction import STAGES, Prediction, Predictions
from openset.runtime.files import StrPath
from openset.runtime.messages import counted, listing, log, percent

_NO_VERDICTS = [np.empty(0)] * 5


class Predictor(ABC):
    classes: list[str]
    modality: Modality
    runtime: Runtime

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

    @abstractmethod
    def decide(self, outputs: Outputs, reject_rate: float | None) -> Sequence[Any]:
        """From the runtime's outputs to the five columns of `Verdicts`, on the CPU."""

    @property
    def engine(self) -> Engine:
        return self.engine_at(None)

    def engine_at(self, reject_rate: float | None) -> Engine:
        """Its outputs are for `decide` at this rate. It has no cache: inputs seldom come twice."""
        return SharedEngine(Decoder(self.modality), self.runtime)

    @property
    def batch_size(self) -> int:
        return self.runtime.batch_size

    def report_device(self) -> None:
        self.runtime.report_device()

    def describe(self, kind: str, *facts: str) -> str:
        """For `repr`."""
        classes = f"{counted(len(self.classes), 'class')}: {listing(self.classes, 5)}"
        return f"<{kind} {self.id}: {'; '.join([classes, *facts])}>"

    def predict(
        self,
        inputs: Any,
        *,
        reject_rate: float | None = None,
        boxes: Any = None,
        detector: Any = None,
        min_score: float | None = None,
        fps: float | None = None,
        draw: StrPath | None = None,
        force: bool = False,
    ) -> Predictions:
        """Name each input's class, or say that it is unknown.

        Args:
            inputs: Paths of images, videos, folders or archives; PIL images, arrays or tensors; a
                `Stream`; or a table.
            reject_rate: The share of known inputs that may be rejected, in place of the model's.
            boxes: A file or folder of boxes, or rows of left, top, right and bottom for each input.
            detector: A Hugging Face object detector, or a function from a PIL image to such rows.
            min_score: A box with a lower score is left out. For a detector, the default is 0.5.
            fps: How many frames of a video to take each second. The default is 5.
            draw: A new folder for the pictures and videos with their boxes and names.
            force: Draw into a folder that is not empty.

        Returns:
            A `Prediction` for each input, box or frame, in order. One that cannot be read has the
            status "error".

        Example:
            >>> [p.label or "unknown" for p in model.predict(["a.jpg", "more-photos/"])]
        """
        options: dict[str, Any] = {"boxes": boxes, "detector": detector, "min_score": min_score}
        options |= {"fps": fps, "draw": draw, "force": force}
        return Predictions(self.stream(inputs, reject_rate=reject_rate, **options))

    def stream(
        self,
        inputs: Any,
        *,
        reject_rate: float | None = None,
        data_root: StrPath = "data",
        **options: Any,
    ) -> Iterator[Prediction]:
        """The same as `predict`, one at a time and in constant memory."""
        self.check_rate(reject_rate)
        self.report_device()
        predict = partial(self.predict_samples, rate=reject_rate)
        device = str(getattr(self, "device", "cpu"))  # an export leaves a detector on the CPU
        scenes = ScenePredictor(predict, self.modality, Options(**options), device)
        return scenes.stream(inputs, Path(data_root))

    def spans(self, predictions: Iterable[Prediction]) -> Iterator[Span]:
        """One verdict for each track, and for each segment of a video that has no boxes.

        Args:
            predictions: From `predict` or `stream`, in their order.

        Example:
            >>> for track in model.spans(model.stream("belt.mp4", detector=find_boxes)):
            ...     print(track.start, track.label or "unknown")
        """
        return spans_of(predictions)

    def embed(self, inputs: Any) -> Array:
        """A float32 row for each input of `predict`. One that cannot be read is NaN."""
        rows, errors = [np.empty((0, self.n_features), np.float32)], {}
        for samples in parts_of(self.modality.read_footage(inputs, Path("data")), None):
            for prediction, embedding in self.predict_and_embed(samples, None):
                if embedding is None:
                    errors[prediction.name] = str(prediction.error)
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
        nearest, *numbers, stages = map(np.asarray, verdicts)
        decimals = (as_decimals(column) for column in numbers)
        rows = zip(names, nearest.tolist(), *decimals, stages.tolist(), strict=True)
        return [self._prediction(*row) for row in rows]

    def predict_samples(
        self, samples: Iterable[Sample], rate: float | None
    ) -> Iterator[Prediction]:
        batches = self._predicted_batches(samples, rate)
        return chain.from_iterable(predictions.values() for _, predictions in batches)

    def predict_and_embed(
        self, samples: Iterable[Sample], rate: float | None
    ) -> Iterator[tuple[Prediction, Array | None]]:
        for batch, predictions in self._predicted_batches(samples, rate):
            embeddings = dict(zip(batch.rows, batch.embeddings, strict=True))
            yield from ((one, embeddings.get(row)) for row, one in predictions.items())

    def _predicted_batches(
        self, samples: Iterable[Sample], rate: float | None
    ) -> Iterator[tuple[Embedded, dict[int, Prediction]]]:
        for batch in self.engine_at(rate).stream(samples):
            yield batch, self.predictions_of(batch, self.verdicts_of(batch, rate))

    def verdicts_of(self, embedded: Embedded, rate: float | None) -> Sequence[Any]:
        """Of the rows that were embedded, which may be none."""
        return self.decide(embedded.outputs, rate) if embedded.rows else _NO_VERDICTS

    def predictions_of(self, embedded: Embedded, verdicts: Sequence[Any]) -> dict[int, Prediction]:
        """By row and in order, for all the samples that were not skipped."""
        named = self.name_verdicts(verdicts, (embedded.samples[row].name for row in embedded.rows))
        predictions = dict(zip(embedded.rows, named, strict=True))
        for row, error in embedded.errors.items():
            predictions[row] = Prediction(embedded.samples[row].name, "error", error=error)
        predictions = {row: embedded.samples[row].placed(one) for row, one in predictions.items()}
        return dict(sorted(predictions.items())) if embedded.errors else predictions

    def _prediction(
        self, name: str | int, nearest: int, confidence: float, score: float, p: float, stage: int
    ) -> Prediction:
        if not math.isfinite(score):
            return Prediction(name, "error", error="the model's output for it is NaN or infinite")
        status, label = ("unknown", None) if stage else ("known", self.classes[nearest])
        numbers = confidence, score, p
        return Prediction(name, status, label, self.classes[nearest], *numbers, STAGES[stage])  # type: ignore[arg-type]


def as_decimals(values: Array) -> list[float]:
    """The shortest decimals that are these float32s, so that a p-value of 1/20 reads 0.05."""
    return list(map(float, map(str, values.astype(np.float32))))


def as_decimal(value: float) -> float:
    return as_decimals(np.array([value]))[0]
