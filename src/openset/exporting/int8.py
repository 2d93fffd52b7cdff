"""Quantises a model's backbone, sets its threshold again, and measures what that changed."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnxruntime import quantization
from torch import Tensor

from openset.data.sample import Array, Sample
from openset.data.splits import balanced_sample
from openset.engine.decoder import Decoder
from openset.engine.engine import Engine, refuse_changed
from openset.engine.onnx_runtime import OnnxRuntime, open_session
from openset.exporting.metadata import ExportFigures
from openset.exporting.recalibration import choose_recalibration
from openset.measuring.labelled import labels_of, read_data
from openset.metrics.figures import UNKNOWN, compute_metrics
from openset.model.classifier import OpenSetClassifier
from openset.runtime.messages import silenced
from openset.updating.refitting import record_descent
from openset.vectors.geometry import unit

_RANGE_IMAGES = 64
_COMPARED_IMAGES = 400


def to_int8(
    model: OpenSetClassifier, encoder: onnx.ModelProto, data: Any, data_root: Path
) -> tuple[OpenSetClassifier, onnx.ModelProto, ExportFigures]:
    """The model with a threshold for the quantised encoder, that encoder, and what changed."""
    pictures = model.modality.check(read_data(model, data, "train", data_root))
    samples = [picture.sample for picture in pictures]
    labels = labels_of(model, samples, negatives=True)
    plan = choose_recalibration(model, pictures, labels)

    rng = np.random.default_rng(model.config.seed)
    typical = [samples[plan.rows[i]] for i in balanced_sample(plan.origins, _RANGE_IMAGES, rng)]
    quantised = _quantise(encoder, np.stack([model.modality.read(s) for s in typical]))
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
    changes: ExportFigures = {
        "images_compared": len(compared),
        "verdicts_changed": float((before.answers != after.answers).float().mean()),
        "embedding_cosine": float((unit(exact) * unit(embeddings[compared])).sum(1).mean()),
    }
    if (is_unknown := labels[compared] == UNKNOWN).any():
        caught = (float((v.rejected_by[is_unknown] > 0).float().mean()) for v in (before, after))
        changes["caught_before"], changes["caught_after"] = caught
    if plan.replaced is None:
        # Only images that the model was not made from give a fair AUROC.
        new = labels == UNKNOWN
        new[plan.rows] = True
        rows, truth = new[compared], labels[compared][new[compared]]
        metrics = (compute_metrics(v.take(rows), truth, model.classes) for v in (before, after))
        changes["auroc_before"], changes["auroc_after"] = (one["auroc"] for one in metrics)
    return quantised_model, quantised, changes


def _shift(exact: Tensor, rounded: Tensor) -> float:
    """What quantising adds to the upper half of the scores, where thresholds lie."""
    gaps = rounded.sort().values - exact.sort().values
    return float(gaps[len(gaps) // 2 :].median())


def _embed(model: OpenSetClassifier, encoder: onnx.ModelProto, samples: Sequence[Sample]) -> Tensor:
    runtime = OnnxRuntime(open_session(encoder.SerializeToString()), model.modality)
    embedded = Engine(Decoder(model.modality), runtime).collect(samples, task="Embedding in int8")
    refuse_changed(embedded.errors_by_name)
    return torch.from_numpy(embedded.embeddings)


class _Images(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, name: str, pixels: Array) -> None:
        self._feeds: Iterator[dict[str, Array]] = ({name: one[None]} for one in pixels)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def _quantise(encoder: onnx.ModelProto, pixels: Array) -> onnx.ModelProto:
    """The ranges are static, from `pixels`. Dynamic ranges would tie a score to its batch."""
    with tempfile.TemporaryDirectory() as folder, silenced("root", all_warnings=True):
        source, target = Path(folder) / "float.onnx", Path(folder) / "int8.onnx"
        onnx.save(encoder, source)
        quantization.quantize_static(
            source,
            target,
            _Images(encoder.graph.input[0].name, pixels),
            nodes_to_quantize=_heavy_layers(encoder),
            op_types_to_quantize=["Conv", "MatMul"],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            # Full-range weights overflow the 16-bit sums of x86 processors without VNNI.
            reduce_range=True,
            extra_options={
                "OpTypesToExcludeOutputQuantization": ["MatMul"],
                "CalibMovingAverage": True,
            },
        )
        return onnx.load(target)


def _heavy_layers(encoder: onnx.ModelProto) -> list[str]:
    """Matrix products with weights or, in a network that has none, the dense convolutions."""
    weights = {tensor.name for tensor in encoder.graph.initializer}

    def is_dense(node: Any) -> bool:
        return all(attribute.i == 1 for attribute in node.attribute if attribute.name == "group")

    nodes = encoder.graph.node
    products = [n.name for n in nodes if n.op_type == "MatMul" and n.input[1] in weights]
    return products or [n.name for n in nodes if n.op_type == "Conv" and is_dense(n)]
