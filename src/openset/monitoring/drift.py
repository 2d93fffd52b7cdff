"""`drift`."""

from pathlib import Path
from typing import Any

import numpy as np

from openset.data.modality import warn_of_unreadable
from openset.errors import OpenSetError
from openset.loading import load_evaluable
from openset.model.predictor import Predictor
from openset.monitoring.monitor import Drift, Monitor, Observation
from openset.runtime.files import StrPath


def drift(
    model: Predictor | StrPath, inputs: Any, *, device: str = "auto", data_root: StrPath = "data"
) -> Drift:
    """Whether the inputs, taken in their order, stop looking like the calibration examples.

    A run of inputs of which half or more cannot be read also counts as drift.
    """
    recorded = load_evaluable(model, device)
    samples = list(recorded.modality.read_inputs(inputs, Path(data_root)))
    if not samples:
        raise OpenSetError("the inputs hold no files")
    embedded, verdicts = recorded.predict_all(samples, None, recorded.frozen_cache())
    if len(embedded.errors) == len(samples):
        raise OpenSetError("the inputs hold nothing that can be read")
    warn_of_unreadable(embedded.errors_by_name)
    embeddings = np.full((len(samples), recorded.n_features), np.nan, np.float32)
    embeddings[embedded.rows] = embedded.embeddings
    predictions = recorded.predictions_of(embedded, verdicts).values()
    return Monitor(recorded).examine([*map(Observation, predictions, embeddings)])
