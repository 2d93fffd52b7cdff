"""Quantises a model's backbone, sets its threshold again, and measures what that changed."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor

from openset.classifier import OpenSetClassifier
from openset.data.images import read_pixels
from openset.data.prefetch import read_batches
from openset.data.sample import Array, Sample
from openset.data.sources import read_samples
from openset.data.splits import balanced_sample
from openset.data.survey import survey
from openset.embedding import embed
from openset.errors import OpenSetError
from openset.evaluation.metrics import compute_metrics
from openset.exporting.quantising import quantise
from openset.exporting.renewal import choose_renewal
from openset.exporting.runner import INPUT, open_session
from openset.files import StrPath
from openset.geometry import unit
from openset.messages import progress
from openset.unseen import UNKNOWN, labels_of

_RANGE_IMAGES = 64
_COMPARED_IMAGES = 400


def to_int8(
    model: OpenSetClassifier, encoder: onnx.ModelProto, data: StrPath, data_root: Path
) -> tuple[OpenSetClassifier, onnx.ModelProto, dict[str, float | None]]:
    """The model with a threshold for the quantised encoder, that encoder, and what changed."""
    pictures, _ = survey(read_samples(data, "train", data_root), model.preprocessing)
    samples = [picture.sample for picture in pictures]
    labels = labels_of(model, samples, negatives=True)
    renewal = choose_renewal(model, pictures, labels)

    rng = np.random.default_rng(model.config.seed)
    typical = [
        samples[renewal.rows[i]] for i in balanced_sample(renewal.origins, _RANGE_IMAGES, rng)
    ]
    quantised = quantise(
        encoder, np.stack([read_pixels(s.source, model.preprocessing) for s in typical])
    )
    compared = balanced_sample((labels == UNKNOWN).numpy(), _COMPARED_IMAGES, rng).tolist()
    needed = sorted({*renewal.rows, *compared})
    embeddings = torch.empty(len(samples), model.pipeline.task.n_features)
    embeddings[needed] = _embed(model, quantised, [samples[row] for row in needed])
    renewed = renewal.apply(model, pictures, labels, embeddings)

    chosen = [samples[row] for row in compared]
    exact = embed(model.encoder, chosen, model.config).complete(chosen)
    before, after = model.pipeline.judge(exact), renewed.pipeline.judge(embeddings[compared])
    changes: dict[str, float | None] = {
        "images_compared": len(compared),
        "verdicts_changed": float((before.answers != after.answers).float().mean()),
        "embedding_cosine": float((unit(exact) * unit(embeddings[compared])).sum(1).mean()),
    }
    if renewal.replaced is None:
        # Only images that the model was not made from give a fair AUROC.
        new = labels == UNKNOWN
        new[renewal.rows] = True
        for name, verdicts in (("auroc_before", before), ("auroc_after", after)):
            rows = new[compared]
            changes[name] = compute_metrics(
                verdicts.take(rows), labels[compared][rows], model.classes
            )["auroc"]
    return renewed, quantised, changes


def _embed(model: OpenSetClassifier, encoder: onnx.ModelProto, samples: Sequence[Sample]) -> Tensor:
    session, parts = open_session(encoder.SerializeToString()), []

    def read(sample: Sample) -> Array:
        return read_pixels(sample.source, model.preprocessing)

    with progress("Embedding in int8", len(samples)) as advance:
        for batch in read_batches(samples, read, model.preprocessing.batch_size):
            pixels = [outcome for _, outcome in batch if isinstance(outcome, np.ndarray)]
            if len(pixels) < len(batch):
                raise OpenSetError("the data changed during the run")
            parts.append(session.run(None, {INPUT: np.stack(pixels)})[0])
            advance(len(batch))
    return torch.from_numpy(np.concatenate(parts))
