"""`drift`."""

from pathlib import Path
from typing import Any

from openset.data.modality import warn_of_unreadable
from openset.errors import OpenSetError
from openset.loading import load_recorded
from openset.model.predictor import Predictor
from openset.monitoring.monitor import Drift, Monitor, Observation
from openset.runtime.files import StrPath


def drift(
    model: Predictor | StrPath, inputs: Any, *, device: str = "auto", data_root: StrPath = "data"
) -> Drift:
    """Whether the inputs, taken in their order, stop looking like the calibration examples."""
    recorded = load_recorded(model, device)
    samples = list(recorded.modality.read_inputs(inputs, Path(data_root)))
    if not samples:
        raise OpenSetError("the inputs hold no files")
    embedded, verdicts = recorded.judge_all(samples, None)
    if len(embedded.errors) == len(samples):
        raise OpenSetError("the inputs hold nothing that can be read")
    warn_of_unreadable({samples[row].name: error for row, error in embedded.errors.items()})
    predictions = recorded.name_verdicts(verdicts, (sample.name for sample in samples))
    pairs = zip(predictions, embedded.embeddings.numpy(), strict=True)
    return Monitor(recorded).examine([Observation(p, row) for p, row in pairs if not p.error])
