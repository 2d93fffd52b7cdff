"""An export with the record in its metadata. Unlike predicting, reading that needs torch."""

import base64
import io
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from openset.backbones.embedding import Embedded, Skip
from openset.config.schema import Config
from openset.data.prefetch import read_batches
from openset.data.sample import Array, Sample
from openset.errors import OpenSetError
from openset.exporting.metadata import CALIBRATION, LANDMARKS, RECORD
from openset.exporting.runner import OnnxClassifier
from openset.model.file import record_in
from openset.model.landmarks import Landmarks
from openset.model.recorded import RecordedModel
from openset.runtime.messages import progress
from openset.stages.calibration import Calibration
from openset.stages.pipeline import Verdicts
from openset.stages.stage import Task


class RecordedExport(OnnxClassifier, RecordedModel):
    def __init__(self, model: Path, device: str = "auto") -> None:
        super().__init__(model, device)
        if RECORD not in self.metadata:
            raise OpenSetError(
                f"{model} is of a format that can only predict; export its model again"
            )
        packed = io.BytesIO(base64.b64decode(self.metadata[RECORD]))
        checkpoint = torch.load(packed, weights_only=True)
        self._record, self._calibration = record_in(checkpoint), Calibration()
        self.history, self.examples = self._record.history, self._record.examples
        state = checkpoint["state_dict"].items()
        self._calibration.load_state_dict({k.removeprefix(CALIBRATION): v for k, v in state})
        self._landmarks = checkpoint.get(LANDMARKS)  # from format 3 on

    def require_examples(self, purpose: str) -> None:
        if not len(self.examples):
            raise OpenSetError(
                f"{self.path.name} has no record of its examples, which is needed {purpose}. "
                "Use its .ckpt file, or export that again with --with-examples"
            )

    @property
    def landmarks(self) -> Landmarks:
        return Landmarks(**self._landmarks) if self._landmarks else super().landmarks

    @property
    def config(self) -> Config:
        return self._record.config

    @property
    def task(self) -> Task:
        return self._record.task

    @property
    def calibration(self) -> Calibration:
        return self._calibration

    def judge_all(
        self, samples: Sequence[Sample], rate: float | None, skip: Skip | None = None
    ) -> tuple[Embedded, Verdicts]:
        def read(sample: Sample) -> tuple[Any, Array]:
            with self.modality.open(sample) as opened:
                values = opened.values()
                return skip and self.modality.as_checked(sample, opened.digest(), values), values

        count, done = len(samples), 0
        embedded = Embedded(torch.full((count, self.n_features), torch.nan), {}, set())
        blanks = 0, 0.0, torch.inf, 0.0, 1
        verdicts = Verdicts(*(torch.full((count,), blank) for blank in blanks))
        self.report_device()
        with progress("Embedding", count) as advance:
            for batch in read_batches(samples, read, self.batch_size):
                outcomes = {row: outcome for row, (_, outcome) in enumerate(batch, start=done)}
                reads = {row: one for row, one in outcomes.items() if isinstance(one, tuple)}
                embedded.errors |= {row: str(e) for row, e in outcomes.items() if row not in reads}
                if skip:
                    unwanted = skip(list(reads), [checked for checked, _ in reads.values()])
                    embedded.skipped |= set(compress(reads, unwanted))
                if rows := [row for row in reads if row not in embedded.skipped]:
                    judged = self.judge_batch(np.stack([reads[row][1] for row in rows]), rate)
                    embedded.embeddings[rows] = torch.from_numpy(judged.embeddings)
                    for column, values in zip(verdicts, judged.verdicts, strict=True):
                        column[rows] = torch.from_numpy(values).to(column.dtype)
                done += len(batch)
                advance(len(batch))
        return embedded, verdicts
