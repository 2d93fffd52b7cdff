"""A model's verdicts and metrics on labelled data that it has not seen."""

from dataclasses import dataclass
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from openset.backbones.embedding import embed
from openset.data.modality import warn_of_unreadable
from openset.data.names import in_order
from openset.data.sample import Checked, Sample
from openset.data.splits import named_groups
from openset.errors import OpenSetError
from openset.model.classifier import OpenSetClassifier
from openset.model.metrics import compute_metrics
from openset.model.new_data import UNKNOWN, labels_of, report_seen
from openset.model.recognising import NEW, Recogniser
from openset.prediction import Prediction
from openset.runtime.messages import listing, log
from openset.stages.pipeline import Verdicts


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
    labels = labels_of(model, samples, negatives=True)
    truth = labels.masked_fill(labels == len(model.classes), UNKNOWN)
    if unknowns := in_order(s.label for s in compress(samples, (truth == UNKNOWN).tolist())):
        log.info("Unknown to the model: %s.", listing(unknowns))
    if (truth == UNKNOWN).all():
        message = "The data has none of the model's classes, so all of it counts as unknown. Its "
        log.warning(
            message + "classes are %s; the model's are %s.",
            *map(listing, (unknowns, model.classes)),
        )
    recogniser = Recogniser(model.examples[model.examples.used])

    def are_seen(rows: list[int], checked: list[Checked]) -> list[bool]:
        return (recogniser.rows_of(checked, labels[rows]) != NEW).tolist()

    embedded = embed(model.encoder, samples, model.config, skip=are_seen)
    report_seen(len(embedded.skipped), len(samples))

    verdicts = model.pipeline.judge(embedded.embeddings, reject_rate)
    predictions = model.name_verdicts(verdicts, (sample.name for sample in samples))
    for row, error in embedded.errors.items():
        predictions[row] = Prediction(samples[row].name, "error", error=error)
    new = [row for row in range(len(samples)) if row not in embedded.skipped]
    _warn_of_seen_groups(model, [samples[row] for row in new])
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


def _warn_of_seen_groups(model: OpenSetClassifier, samples: list[Sample]) -> None:
    names = in_order(sample.group for sample in samples if sample.group)
    used = model.examples.groups[model.examples.used]
    if seen := list(compress(names, torch.isin(torch.from_numpy(named_groups(names)), used))):
        message = (
            "The model was made from other examples of these groups, which may flatter it: %s."
        )
        log.warning(message, listing(seen))
