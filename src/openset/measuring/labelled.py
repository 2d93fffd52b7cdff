"""Labelled data as a finished model reads it, and the model's metrics on what is new to it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from openset.data.modality import Hints, Part, warn_of_unreadable
from openset.data.names import in_order, is_negative, match_classes
from openset.data.prefetch import none_readable
from openset.data.sample import Array, Checked, Sample
from openset.data.splits import named_groups
from openset.errors import OpenSetError
from openset.measuring.duplicates import NEW, DuplicateIndex
from openset.metrics.figures import UNKNOWN, compute_metrics
from openset.model.evaluable import EvaluableModel
from openset.prediction import Predictions, as_frame, fields_of
from openset.runtime.files import StrPath
from openset.runtime.messages import counted, listing, log, percent
from openset.runtime.threads import side_by_side
from openset.stages.pipeline import Verdicts


def read_data(model: EvaluableModel, data: Any, part: Part, data_root: StrPath) -> list[Sample]:
    return model.modality.read_data(data, part, model.config, Path(data_root), model.classes)


def labels_of(
    model: EvaluableModel, samples: Sequence[Sample], *, negatives: bool = False
) -> Tensor:
    """Each sample's class in the model, or `UNKNOWN`. With `negatives`, the catch-all is one."""
    names = {sample.label for sample in samples}
    matches = match_classes(names, model.classes, distinct=model.history.unknown_classes)
    if negatives and model.task.catch_all:
        matches |= {n: len(model.classes) for n in names if is_negative(n, model.config.catch_all)}
    return torch.tensor([matches.get(s.label, UNKNOWN) for s in samples], dtype=torch.long)


def report_seen(seen: int, total: int) -> None:
    if seen == total:
        raise OpenSetError(
            f"the model was trained or calibrated on all {counted(total, 'example')}, and they "
            "would flatter it; give new ones, or train with --hold-out or --known"
        )
    if seen:
        log.info("Left out %s that the model was made from.", counted(seen, "example"))


_HEADLINES = {
    "known_rejected": "knowns rejected",
    "unknown_rejected": "unknowns caught",
    "closed_accuracy": "accuracy",
    "auroc": "AUROC",
}


@dataclass
class Evaluation:
    """`predictions` and `labels` cover every new input; the rest, those that could be scored."""

    metrics: dict[str, Any]
    predictions: Predictions
    labels: list[str]
    checked: list[Checked]
    embeddings: Tensor
    verdicts: Verdicts
    truth: Tensor

    @property
    def samples(self) -> list[Sample]:
        return [one.sample for one in self.checked]

    @property
    def columns(self) -> tuple[str, ...]:
        return *fields_of(self.predictions), "truth"

    @property
    def rows(self) -> list[dict[str, Any]]:
        pairs = zip(self.predictions, self.labels, strict=True)
        fields = fields_of(self.predictions)
        return [{**p.as_row(fields), "truth": label} for p, label in pairs]

    def to_frame(self) -> Any:
        """The predictions and the truth, as a pandas data frame."""
        return as_frame(self.rows, self.columns)

    def __repr__(self) -> str:
        shares = {title: self.metrics[key] for key, title in _HEADLINES.items()}
        figures = ", ".join(f"{title} {percent(v)}" for title, v in shares.items() if v is not None)
        sizes = "{n_known:,} known and {n_unknown:,} unknown inputs".format(**self.metrics)
        return f"<Evaluation on {sizes}: {figures}>"

    def of_inputs(self, names: Collection[str | int], classes: list[str]) -> "Evaluation":
        """The same for some of the inputs, and those that could not be read."""
        listed = [p.name in names or p.status == "error" for p in self.predictions]
        rows = torch.tensor([one.sample.name in names for one in self.checked])
        verdicts, truth = self.verdicts.take(rows), self.truth[rows]
        return Evaluation(
            compute_metrics(verdicts, truth, classes),
            Predictions(compress(self.predictions, listed)),
            list(compress(self.labels, listed)),
            list(compress(self.checked, rows.tolist())),
            self.embeddings[rows],
            verdicts,
            truth,
        )

    def groups(self, model: EvaluableModel) -> Array:
        """The inputs that are one observation, such as a burst, share a number."""
        labels = np.unique([one.sample.label for one in self.checked], return_inverse=True)[1]
        trained = model.history.backbone_trained
        hints = Hints(self.embeddings.numpy(), trained, map_tasks=side_by_side)
        cut = model.config.calibration.burst_cut
        found = model.modality.find_groups(self.checked, labels, cut, hints)
        return np.unique(found, return_inverse=True)[1]


def evaluate_samples(
    model: EvaluableModel, samples: list[Sample], reject_rate: float | None = None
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
    duplicates = DuplicateIndex(model.examples[model.examples.used])
    excluded = set(model.history.excluded)

    def are_seen(rows: list[int], batch: list[Checked]) -> list[bool]:
        seen = (duplicates.rows_of(batch, labels[rows]) != NEW).tolist()
        return [was or one.digests[0] in excluded for was, one in zip(seen, batch, strict=True)]

    embedded, verdicts = model.predict_all(samples, reject_rate, model.frozen_cache(), are_seen)
    predictions, checks = model.predictions_of(embedded, verdicts), embedded.checks
    skipped = [one for row, one in checks.items() if row not in predictions]
    if listed := sum(one.digests[0] in excluded for one in skipped):
        log.info("Left out %s that `train --exclude` listed.", counted(listed, "example"))
    report_seen(len(skipped) - listed, len(samples) - listed)

    _warn_of_seen_groups(model, [samples[row] for row in predictions])
    causes = {one.name: one.error for one in predictions.values() if one.error}
    scored = torch.nonzero(verdicts.score.isfinite())[:, 0]
    if not len(scored):
        raise none_readable(causes, "the new inputs")
    warn_of_unreadable(causes)
    rows = [embedded.rows[place] for place in scored.tolist()]
    verdicts, truth = verdicts.take(scored), truth[rows]
    return Evaluation(
        compute_metrics(verdicts, truth, model.classes),
        Predictions(predictions.values()),
        [samples[row].label for row in predictions],
        [checks[row] for row in rows],
        torch.from_numpy(embedded.embeddings)[scored],
        verdicts,
        truth,
    )


def _warn_of_seen_groups(model: EvaluableModel, samples: list[Sample]) -> None:
    names = in_order(sample.group for sample in samples if sample.group)
    used = model.examples.groups[model.examples.used]
    if seen := list(compress(names, torch.isin(torch.from_numpy(named_groups(names)), used))):
        message = (
            "The model was made from other examples of these groups, which may flatter it: %s."
        )
        log.warning(message, listing(seen))
