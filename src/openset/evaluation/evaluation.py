"""A model's verdicts and metrics on labelled data that it has not seen."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from openset.classifier import OpenSetClassifier
from openset.data.names import in_order
from openset.data.sample import Sample
from openset.data.survey import warn_of_unreadable
from openset.embedding import embed
from openset.errors import OpenSetError
from openset.evaluation.metrics import compute_metrics
from openset.messages import listing, log
from openset.pipeline import Verdicts
from openset.prediction import Prediction
from openset.unseen import UNKNOWN, labels_of, report_seen


@dataclass
class Evaluation:
    """`predictions` and `labels` cover every new input; the rest, those that could be scored."""

    metrics: dict[str, Any]
    predictions: list[Prediction]
    labels: list[str]
    samples: list[Sample]
    embeddings: Tensor
    verdicts: Verdicts
    truth: Tensor


def evaluate_samples(
    model: OpenSetClassifier, samples: list[Sample], reject_rate: float | None = None
) -> Evaluation:
    truth = labels_of(model, samples)
    if unknowns := in_order(
        s.label for s, t in zip(samples, truth.tolist(), strict=True) if t == UNKNOWN
    ):
        log.info("Unknown to the model: %s.", listing(unknowns))
    embedded = embed(model.encoder, samples, model.config, skip=model.history.seen())
    report_seen(len(embedded.skipped), len(samples))

    verdicts = model.pipeline.judge(embedded.embeddings, reject_rate)
    predictions = model.name_verdicts(verdicts, (sample.name for sample in samples))
    for row, error in embedded.errors.items():
        predictions[row] = Prediction(samples[row].name, "error", error=error)
    new = [row for row in range(len(samples)) if row not in embedded.skipped]
    warn_of_unreadable({p.input: p.error for row in new if (p := predictions[row]).error})

    scored = torch.nonzero(verdicts.score.isfinite())[:, 0]
    if not len(scored):
        raise OpenSetError("none of the new inputs could be read")
    verdicts, truth = verdicts.take(scored), truth[scored]
    return Evaluation(
        compute_metrics(verdicts, truth, model.classes),
        [predictions[row] for row in new],
        [samples[row].label for row in new],
        [samples[row] for row in scored.tolist()],
        embedded.embeddings[scored],
        verdicts,
        truth,
    )
