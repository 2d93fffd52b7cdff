"""Quantises a model's backbone, sets its threshold again, and measures what that changed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from openset.data.sample import Sample
from openset.data.splits import balanced_sample
from openset.engine.decoder import Decoder
from openset.engine.engine import Engine, refuse_changed
from openset.engine.onnx_runtime import OnnxRuntime, open_session
from openset.exporting.quantising import quantise
from openset.exporting.recalibration import choose_recalibration
from openset.measuring.labelled import labels_of, read_data
from openset.metrics.figures import UNKNOWN, compute_metrics
from openset.model.classifier import OpenSetClassifier
from openset.updating.refitting import record_descent
from openset.vectors.geometry import unit

_RANGE_IMAGES = 64
_COMPARED_IMAGES = 400


def to_int8(
    model: OpenSetClassifier, encoder: onnx.ModelProto, data: Any, data_root: Path
) -> tuple[OpenSetClassifier, onnx.ModelProto, dict[str, float | None]]:
    """The model with a threshold for the quantised encoder, that encoder, and what changed."""
    pictures = model.modality.check(read_data(model, data, "train", data_root))
    samples = [picture.sample for picture in pictures]
    labels = labels_of(model, samples, negatives=True)
    plan = choose_recalibration(model, pictures, labels)

    rng = np.random.default_rng(model.config.seed)
    typical = [samples[plan.rows[i]] for i in balanced_sample(plan.origins, _RANGE_IMAGES, rng)]
    quantised = quantise(encoder, np.stack([model.modality.read(s) for s in typical]))
    compared = balanced_sample((labels == UNKNOWN).numpy(), _COMPARED_IMAGES, rng).tolist()
    needed = sorted({*plan.rows, *compared})
    embeddings = torch.empty(len(samples), model.pipeline.task.n_features)
    embeddings[needed] = _embed(model, quantised, [samples[row] for row in needed])
    exact = model.embed_checked([samples[row] for row in compared])
    before, rounded = map(model.pipeline.predict, (exact, embeddings[compared]))
    is_known = (labels[compared] != UNKNOWN) & (labels[compared] < len(model.classes))
    shift = _shift(before.score[is_known], rounded.score[is_known])
    quantised_model = plan.apply(model, pictures, labels, embeddings, shift)
    record_descent(quantised_model, model.id, "export --int8")

    after = quantised_model.pipeline.predict(embeddings[compared])
    changes: dict[str, float | None] = {
        "images_compared": len(compared),
        "verdicts_changed": float((before.answers != after.answers).float().mean()),
        "embedding_cosine": float((unit(exact) * unit(embeddings[compared])).sum(1).mean()),
    }
    if (is_unknown := labels[compared] == UNKNOWN).any():
        for name, verdicts in (("caught_before", before), ("caught_after", after)):
            changes[name] = float((verdicts.rejected_by[is_unknown] > 0).float().mean())
    if plan.replaced is None:
        # Only images that the model was not made from give a fair AUROC.
        new = labels == UNKNOWN
        new[plan.rows] = True
        for name, verdicts in (("auroc_before", before), ("auroc_after", after)):
            rows = new[compared]
            metrics = compute_metrics(verdicts.take(rows), labels[compared][rows], model.classes)
            changes[name] = metrics["auroc"]
    return quantised_model, quantised, changes


def _shift(exact: Tensor, rounded: Tensor) -> float:
    """Of the upper half of the scores, where thresholds lie."""
    gaps = rounded.sort().values - exact.sort().values
    return float(gaps[len(gaps) // 2 :].median())


def _embed(model: OpenSetClassifier, encoder: onnx.ModelProto, samples: Sequence[Sample]) -> Tensor:
    runtime = OnnxRuntime(open_session(encoder.SerializeToString()), model.modality)
    embedded = Engine(Decoder(model.modality), runtime).collect(samples, task="Embedding in int8")
    refuse_changed(embedded.errors_by_name)
    return torch.from_numpy(embedded.embeddings)
