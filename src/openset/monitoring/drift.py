"""`drift`."""

from pathlib import Path
from typing import Any

from openset.data.modality import warn_of_unreadable
from openset.errors import OpenSetError
from openset.loading import load_evaluable
from openset.model.predictor import Predictor
from openset.monitoring.monitor import Drift, Monitor, Observation
from openset.runtime.files import StrPath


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
