"""Leave-classes-out validation: known classes are left out in turn, and stand in for new ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from openset.config.schema import Config
from openset.data.splits import Origin, Role, balanced_sample, take_groups
from openset.runtime.threads import one_thread
from openset.stages.examples import Examples
from openset.stages.fitting import fit_each, fit_pipeline
from openset.stages.pipeline import Pipeline, Verdicts
from openset.stages.stage import Task

_TESTED_SHARE = 0.25
_PARTS = 6  # a round leaves out at most one such part of the classes
_MANY_CLASSES = 20  # then half the rounds leave out enough of them
_MAX_PER_ROUND = 20
_MAX_ROWS = 2000
_LEAST_ROWS_PER_CLASS = 6
_STORED_SCORES = 40
_FAR = 100.0  # beyond every threshold

_Round = tuple[dict[str, Tensor], Tensor]  # the left-out classes' rows, and a mask of tested ones


@dataclass
class LeftOut:
    """A class's examples, as a pipeline without that class predicted them."""

    name: str
    scores: list[float]  # evenly spaced quantiles, on the scale of the whole model's scores
    rejected: float  # the share, for a fixed threshold that no score can stand for


def pipeline_without(
    config: Config, task: Task, examples: Examples, left_out: Tensor, tested: Tensor
) -> tuple[Pipeline, Examples, Tensor]:
    """An unfitted pipeline for the rows but those of the mask `left_out`.

    Also gives those rows with their labels renumbered, and the old label of each class. The
    `tested` rows are held out, which saves fitting by folds.
    """
    apart = torch.isin(examples.groups, examples.groups[tested & ~left_out])
    roles = torch.where(tested, Role.HELD_OUT, (examples.roles & Role.FIT) * ~apart)
    rest = replace(examples, roles=roles)[~left_out & (roles > 0)]
    present, labels = rest.labels.unique(return_inverse=True)
    n_classes = int((present < task.n_classes).sum())
    task = replace(task, trained_layer=False, described=(), wrapped=())
    pipeline = Pipeline(
        config, replace(task, n_classes=n_classes, catch_all=len(present) > n_classes)
    )
    return pipeline, replace(rest, labels=labels), present[:n_classes]


def fit_without(
    config: Config,
    task: Task,
    examples: Examples,
    left_out: Tensor,
    tested: Tensor,
    *,
    whole: Pipeline | None = None,
) -> Pipeline:
    """That pipeline, fitted.

    A small class has too few `tested` rows to show its own threshold, so it can borrow that from
    the `whole` pipeline.
    """
    pipeline, rest, old_labels = pipeline_without(config, task, examples, left_out, tested)
    fit_pipeline(pipeline, rest, tunes_by_folds=False)
    if whole:
        pipeline.borrow_class_thresholds(whole, old_labels)
    return pipeline


class LeaveClassesOut:
    """Rounds that are drawn once, so that two versions of a model meet the same examples."""

    @one_thread()
    def __init__(self, task: Task, examples: Examples, names: Sequence[str]) -> None:
        rng = np.random.default_rng(task.seed)
        self._rows = _sample(examples.without_embeddings()[_real_rows(examples)], task, rng)
        sample = examples[_real_rows(examples)[self._rows]]
        may_test = _may_test(sample, task)
        classes = rng.permutation(sample.labels[may_test].unique().numpy())
        parts = np.array_split(classes, min(_PARTS, len(classes))) if len(classes) > 1 else []
        self._rounds: list[_Round] = []
        for part in parts[: _PARTS // 2 if len(classes) > _MANY_CLASSES else None]:
            unknowns = {
                names[label]: sample.embeddings[may_test & (sample.labels == label)]
                for label in part[:_MAX_PER_ROUND].tolist()
            }
            taken = take_groups(sample.labels.numpy(), sample.groups.numpy(), _TESTED_SHARE, rng)
            self._rounds.append((unknowns, torch.from_numpy(taken)))

    @one_thread()
    @torch.no_grad()
    def score(self, whole: Pipeline, examples: Examples, names: Sequence[str]) -> list[LeftOut]:
        """`whole` was fitted on the examples, which are those of the rounds or the first of them.

        Empty where they are too few to tell.
        """
        real = _real_rows(examples)
        present = self._rows < len(real)
        examples = examples[real[self._rows[present]]]
        may_test, fits = _may_test(examples, whole.task), examples.have(Role.FIT)

        def play(one: _Round) -> tuple[Tensor, dict[str, Verdicts]]:
            """The scores of its knowns, and the verdicts on each class that it leaves out."""
            unknowns, taken = one
            labels = [label for label, name in enumerate(names) if name in unknowns]
            left_out = torch.isin(examples.labels, torch.tensor(labels))
            tested = may_test & ~left_out & (taken[present] | ~fits)
            fitted = fits & ~torch.isin(examples.groups, examples.groups[tested])
            has_fit = torch.isin(examples.labels[tested], examples.labels[fitted])
            if not (labels and tested.any() and has_fit.all()):
                return torch.empty(0), {}
            pipeline = fit_without(
                whole.config, whole.task, examples, left_out, tested, whole=whole
            )
            verdicts = {n: pipeline.predict(rows) for n, rows in unknowns.items() if n in names}
            return pipeline.calibration.scores, verdicts

        played = fit_each(play, self._rounds, whole.config, examples)
        quantiles = (torch.arange(_STORED_SCORES) + 0.5) / _STORED_SCORES
        return [
            LeftOut(
                name,
                _rescaled(
                    verdicts.score.quantile(quantiles, interpolation="nearest"),
                    torch.cat([known_scores for known_scores, _ in played]),
                    whole.calibration.scores.cpu(),
                ),
                float((verdicts.rejected_by > 0).float().mean()),
            )
            for _, predicted in played
            for name, verdicts in predicted.items()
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


def _real_rows(examples: Examples) -> Tensor:
    return (examples.origins != Origin.SYNTHETIC).nonzero()[:, 0]


def _sample(examples: Examples, task: Task, rng: np.random.Generator) -> Tensor:
    kinds = 4 * examples.labels + 2 * _may_test(examples, task) + examples.have(Role.FIT)
    most = max(_MAX_ROWS, _LEAST_ROWS_PER_CLASS * task.n_classes)
    return torch.from_numpy(balanced_sample(kinds.numpy(), most, rng))
