"""`drift`."""

from pathlib import Path
from typing import Any

from openset.data.modality import warn_of_unreadable
from openset.errors import OpenSetError
from openset.loading import load_recorded
from openset.model.predictor import Predictor
from openset.monitoring.monitor import Drift, Monitor, Observation
from openset.prediction import Prediction
from openset.runtime.files import StrPath


def drift(
    model: Predictor | StrPath, inputs: Any, *, device: str = "auto", data_root: StrPath = "data"
) -> Drift:
    """Whether the inputs, taken in their order, stop looking like the calibration examples.

    A run of inputs of which half or more cannot be read also counts as drift.
    """
    recorded = load_recorded(model, device)
    samples = list(recorded.modality.read_inputs(inputs, Path(data_root)))
    if not samples:
        raise OpenSetError("the inputs hold no files")
    embedded, verdicts = recorded.judge_all(samples, None)
    if len(embedded.errors) == len(samples):
        raise OpenSetError("the inputs hold nothing that can be read")
    warn_of_unreadable({samples[row].name: error for row, error in embedded.errors.items()})
    predictions = recorded.name_verdicts(verdicts, (sample.name for sample in samples))
    for row, error in embedded.errors.items():
        predictions[row] = Prediction(samples[row].name, "error", error=error)
    return Monitor(recorded).examine([*map(Observation, predictions, embedded.embeddings.numpy())])
