"""`evaluate`: runs a model over labelled data that it has not seen, and writes the results."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from openset.classifier import OpenSetClassifier, load_classifier
from openset.data.names import in_order
from openset.data.sample import Sample
from openset.data.sources import read_samples
from openset.data.survey import warn_of_unreadable
from openset.embedding import embed
from openset.errors import OpenSetError
from openset.evaluation.metrics import compute_metrics
from openset.files import StrPath, atomic_write, check_output_folder
from openset.messages import listing, log
from openset.pipeline import Verdicts
from openset.prediction import FIELDS, Prediction, write_csv
from openset.unseen import UNKNOWN, labels_of, report_seen

_FILES = ("metrics.json", "predictions.csv")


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


def evaluate(
    model: OpenSetClassifier | StrPath,
    data: StrPath,
    output: StrPath | None = None,
    *,
    reject_rate: float | None = None,
    device: str = "auto",
    data_root: StrPath = "data",
    force: bool = False,
) -> Evaluation:
    """Measure the model on DATA's test part. Classes that the model lacks are the unknowns."""
    if output is not None:
        check_output_folder(Path(output), force=force, own_files=_FILES)
    model = load_classifier(model, device=device)
    model.check_rate(reject_rate)
    evaluation = evaluate_samples(model, read_samples(data, "test", Path(data_root)), reject_rate)
    if output is not None:
        _write(evaluation, Path(output))
    return evaluation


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

    verdicts = model.judge(embedded.embeddings, reject_rate)
    predictions = model.name_verdicts(verdicts, (sample.name for sample in samples))
    for row, error in embedded.errors.items():
        predictions[row] = Prediction(samples[row].name, "error", error=error)
    new = [row for row in range(len(samples)) if row not in embedded.skipped]
    warn_of_unreadable({p.input: p.error for row in new if (p := predictions[row]).error})

    scored = torch.nonzero(verdicts.score.isfinite())[:, 0]
    if not len(scored):
        raise OpenSetError("none of the new inputs could be read")
    verdicts, truth = Verdicts(*(column[scored] for column in verdicts)), truth[scored]
    return Evaluation(
        compute_metrics(verdicts, truth, model.classes),
        [predictions[row] for row in new],
        [samples[row].label for row in new],
        [samples[row] for row in scored.tolist()],
        embedded.embeddings[scored],
        verdicts,
        truth,
    )


def _write(evaluation: Evaluation, folder: Path) -> None:
    with atomic_write(folder / "metrics.json", text=True) as out:
        json.dump(evaluation.metrics, out, allow_nan=False)
        out.write("\n")
    with atomic_write(folder / "predictions.csv", text=True) as out:
        pairs = zip(evaluation.predictions, evaluation.labels, strict=True)
        write_csv(({**vars(p), "truth": label} for p, label in pairs), (*FIELDS, "truth"), out)
    log.info("Wrote %s to %s.", listing(_FILES), folder)
