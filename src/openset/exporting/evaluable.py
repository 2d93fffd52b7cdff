"""An export, opened with the record in its metadata. Reading that record needs torch."""

import base64
import io
from pathlib import Path

import torch

from openset.config.schema import Config
from openset.errors import OpenSetError
from openset.exporting.metadata import CALIBRATION, DRIFT_REFERENCE, RECORD
from openset.exporting.runner import OnnxClassifier
from openset.model.evaluable import DriftReference, EvaluableModel
from openset.model.file import record_in
from openset.stages.calibration import Calibration
from openset.stages.stage import Task


class EvaluableExport(OnnxClassifier, EvaluableModel):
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
        self._drift_reference = checkpoint.get(DRIFT_REFERENCE)  # from format 3 on

    def require_examples(self, purpose: str) -> None:
        if not len(self.examples):
            raise OpenSetError(
                f"{self.path.name} has no record of its examples, which is needed {purpose}. "
                "Use its .ckpt file, or export that again with --with-examples"
            )

    @property
    def drift_reference(self) -> DriftReference:
        stored = self._drift_reference
        return DriftReference(**stored) if stored else super().drift_reference

    @property
    def config(self) -> Config:
        return self._record.config

    @property
    def task(self) -> Task:
        return self._record.task

    @property
    def calibration(self) -> Calibration:
        return self._calibration
