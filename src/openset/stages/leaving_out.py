"""How much of a new class would a pipeline catch? Known classes, left out in turn, stand in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from openset.config.schema import Config
from openset.data.splits import Origin, Role, balanced_sample, take_groups
from openset.stages.examples import Examples
from openset.stages.fitting import fit_pipeline
from openset.stages.pipeline import Pipeline
from openset.stages.stage import Task

_TESTED_SHARE = 0.25
_PARTS = 6  # a round leaves out at most one such part of the classes
_MANY_CLASSES = 20  # then half the rounds leave out enough of them
_MAX_PER_ROUND = 20
_MAX_ROWS = 2000
_LEAST_ROWS_PER_CLASS = 6
_STORED_SCORES = 40
_FAR = 100.0  # beyond every threshold


@dataclass
class LeftOut:
    """A class's examples, as a pipeline without that class judged them."""

    name: str
    scores: list[float]  # evenly spaced quantiles, on the scale of the whole model's scores
    rejected: float  # the share, for a fixed threshold that no score can stand for


def fit_without(
    config: Config, task: Task, examples: Examples, left_out: Tensor, tested: Tensor
) -> Pipeline:
    """A pipeline for the rows but those of the mask `left_out`, with their labels renumbered.

    The `tested` rows set its threshold, which saves fitting by folds.
    """
    apart = torch.isin(examples.groups, examples.groups[tested & ~left_out])
    roles = torch.where(tested, Role.TUNE | Role.CALIBRATE, (examples.roles & Role.FIT) * ~apart)
    rest = replace(examples, roles=roles)[~left_out & (roles > 0)]
    present, labels = rest.labels.unique(return_inverse=True)
    n_classes = int((present < task.n_classes).sum())
    changes = {"n_classes": n_classes, "catch_all": len(present) > n_classes}
    pipeline = Pipeline(config, replace(task, **changes, trained_layer=False, described=()))  # type: ignore[arg-type]
    fit_pipeline(pipeline, replace(rest, labels=labels))
    return pipeline


@torch.no_grad()
def leave_classes_out(whole: Pipeline, examples: Examples, names: Sequence[str]) -> list[LeftOut]:
    """`whole` was fitted on the examples. Empty where they are too few to tell."""
    config, task = whole.config, whole.task
    rng = np.random.default_rng(task.seed)
    examples = _sample(examples[examples.origins != Origin.SYNTHETIC], task, rng)
    may_test = _may_test(examples, task)
    classes = rng.permutation(examples.labels[may_test].unique().numpy())
    parts = np.array_split(classes, min(_PARTS, len(classes))) if len(classes) > 1 else []
    quantiles = (torch.arange(_STORED_SCORES) + 0.5) / _STORED_SCORES

    judged, known_scores = {}, []
    for part in parts[: _PARTS // 2 if len(classes) > _MANY_CLASSES else None]:
        part = part[:_MAX_PER_ROUND]
        left_out = torch.from_numpy(np.isin(examples.labels, part))
        taken = take_groups(examples.labels.numpy(), examples.groups.numpy(), _TESTED_SHARE, rng)
        tested = may_test & ~left_out & (torch.from_numpy(taken) | ~examples.have(Role.FIT))
        fitted = examples.have(Role.FIT) & ~torch.isin(examples.groups, examples.groups[tested])
        if (
            not tested.any()
            or not torch.isin(examples.labels[tested], examples.labels[fitted]).all()
        ):
            continue
        pipeline = fit_without(config, task, examples, left_out, tested)
        known_scores.append(pipeline.calibration.scores)
        for label in part.tolist():
            judged[label] = pipeline.judge(
                examples.embeddings[may_test & (examples.labels == label)]
            )

    return [
        LeftOut(
            names[label],
            _rescaled(
                verdicts.score.quantile(quantiles, interpolation="nearest"),
                torch.cat(known_scores),
                whole.calibration.scores,
            ),
            float((verdicts.rejected_by > 0).float().mean()),
        )
        for label, verdicts in judged.items()
    ]


def _rescaled(scores: Tensor, theirs: Tensor, ours: Tensor) -> list[float]:
    """Each gets the place among `ours` that it has among `theirs`. Both are scores of knowns."""
    places = np.linspace(0, 1, len(theirs))
    inside = np.quantile(ours, np.interp(scores, theirs.sort().values, places))
    return [float(s) for s in inside + (scores - theirs.max()).clamp(0, _FAR).numpy()]


def _may_test(examples: Examples, task: Task) -> Tensor:
    """A mask of the known rows that look as new inputs do: no network trained on them."""
    rows = examples.calibration_rows() | (examples.roles == Role.TUNE)
    return rows & (examples.labels < task.n_classes)


def _sample(examples: Examples, task: Task, rng: np.random.Generator) -> Examples:
    kinds = 4 * examples.labels + 2 * _may_test(examples, task) + examples.have(Role.FIT)
    most = max(_MAX_ROWS, _LEAST_ROWS_PER_CLASS * task.n_classes)
    return examples[balanced_sample(kinds.numpy(), most, rng)]
