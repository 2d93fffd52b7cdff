"""Fits and calibrates a pipeline on embeddings, with no row scored by anything fitted on it."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from openset.config.schema import Config
from openset.data.sample import Array
from openset.data.splits import NEVER_HELD_OUT, Origin, Role, assign_folds, balanced_sample
from openset.errors import OpenSetError
from openset.runtime.messages import progress
from openset.runtime.threads import Item, Result, one_thread, side_by_side
from openset.stages.calibration import ScoreNormaliser
from openset.stages.class_offsets import ClassOffsets, FilterAllowance, added_classes, thin_classes
from openset.stages.examples import Examples
from openset.stages.filters.base import Filter
from openset.stages.heads.base import Head
from openset.stages.heads.linear import LinearHead
from openset.stages.negatives import LeadWeight
from openset.stages.pipeline import Pipeline, is_thread_safe
from openset.stages.stage import PostProcessor, Task
from openset.stages.thresholds import HeldOut, move_thresholds, set_thresholds
from openset.vectors.geometry import CHUNK, balancing_weights, in_chunks

Measure = Callable[[Pipeline, Tensor, Tensor], Tensor]
SharedFits = dict[tuple[int, type], dict[str, Tensor]]  # states, by fold and method

MAX_FILTER_ROWS = 4000
_FOLDS = 5
# A fit without a fold is weaker than the whole, which loosens the threshold. Small data feels that
# most, and can afford twice the folds.
_FEW_ROWS = 5000
_ENOUGH_GROUPS = 10_000
_CURVE_SHARES = (1 / 8, 1 / 4, 1 / 2)
_MAX_CURVE_ROWS = 5000
TOO_FEW = (
    "there are too few examples to set a threshold: none can be held out. "
    "A class needs at least two that are not in one group or burst"
)


@one_thread()
@torch.no_grad()
def fit_pipeline(
    pipeline: Pipeline,
    examples: Examples,
    shared: SharedFits | None = None,
    *,
    tunes_by_folds: bool = True,
) -> HeldOut:
    """Fit on the FIT rows, tune on the TUNE rows, and calibrate on the CALIBRATE rows.

    Rows that are fitted on and held out at once are scored by a copy fitted without their fold.
    Rows that both tune and calibrate are scored by a copy tuned without their fold, unless an
    estimate can do without `tunes_by_folds`.
    Pipelines that differ only in head or filter can share their fits through `shared`.
    Returns the scores of all held-out rows, the negatives among them.
    """
    if not torch.stack(examples.embeddings.aminmax()).isfinite().all():
        is_frozen = pipeline.config.mode == "frozen"
        advice = "check the backbone's weights" if is_frozen else "lower training.learning_rate"
        raise OpenSetError(f"some embeddings are NaN or infinite; {advice}")
    folds = _folds(pipeline, examples, _FOLDS * (2 if len(examples) <= _FEW_ROWS else 1))
    if not pipeline.config.calibration.folds:
        folds = _enough_folds(folds, examples)
    is_unseen = _apart_from_fit(examples) | (folds != NEVER_HELD_OUT)
    held_out = is_unseen & (examples.labels < pipeline.task.n_classes)
    tunes = held_out & examples.have(Role.TUNE)
    calibrates = replace(examples, roles=examples.roles * held_out).calibration_rows()
    if not calibrates.any():
        raise OpenSetError(TOO_FEW)

    pipeline.filter_allowance, pipeline.class_offsets = FilterAllowance(), ClassOffsets()
    pipeline.lead_weight = LeadWeight()
    copies = _fit_copies(pipeline, examples, folds, shared)
    n_refitted = len(copies) - 1
    if tunes_by_folds:
        copies, folds = _with_tuning_folds(copies, examples, folds)

    def gather(rows: Tensor, measure: Measure) -> Tensor:
        """`measure` of each of the rows, by the copy that never saw it, in row order."""
        parts = [(copy, (rows & unseen).nonzero()[:, 0]) for copy, unseen in copies]
        return _apply(measure, examples, parts)[torch.cat([part for _, part in parts]).argsort()]

    # Each copy is tuned on the other folds, so that its own fold stays new to it. A lone fold
    # tunes its own copy, whose scores would otherwise be on another scale than the pipeline's.
    if tunes.any() and not pipeline.task.published:
        observations, labels = gather(tunes, _observe), examples.labels[tunes]
        for copy, unseen in copies:
            others = ~(unseen & (folds != NEVER_HELD_OUT))[tunes]
            others |= ~others.any()
            copy.head.tune(observations[others], labels[others])
        for copy, _ in copies[n_refitted:-1]:
            copy.head.take_scale(pipeline.head)

    # Put the stages' scores on one scale; then the largest of them gives the p-values.
    # A thin or added class may score far higher than the others, and must not flatten that scale.
    sets_scale = tunes if tunes.any() else calibrates
    apart = sets_scale & ~_in_usual_classes(examples, pipeline.task.n_classes)
    apart &= (sets_scale & ~apart).any()
    if pipeline.task.catch_all and isinstance(pipeline.head, LinearHead):
        negatives = examples.groups[examples.labels == pipeline.task.n_classes].unique()
        scores, *_, leads = gather(sets_scale & ~apart, _stage_scores).T
        pipeline.lead_weight.fit(scores, leads, len(negatives))
        for copy, _ in copies:
            copy.lead_weight = pipeline.lead_weight
    stage_scores = gather(sets_scale & ~apart, _stage_scores)
    for copy, _ in copies:
        for normaliser, scores in zip(copy.surprise.children(), stage_scores.T, strict=True):
            cast(ScoreNormaliser, normaliser).fit(scores)
    if pipeline.filter and apart.any():
        scores = gather(apart, _stage_scores)[:, list(pipeline.surprise).index("filter")]
        scale, labels = cast(ScoreNormaliser, pipeline.surprise["filter"]), examples.labels[apart]
        pipeline.filter_allowance.fit(scores, labels, pipeline.task.n_classes, scale)
        for copy, _ in copies:
            copy.filter_allowance = pipeline.filter_allowance
    outcomes = _held_out(is_unseen.nonzero()[:, 0], gather(is_unseen, _outcomes))
    set_thresholds(pipeline, examples, outcomes.take(calibrates[is_unseen]))
    return outcomes


@one_thread()
@torch.no_grad()
def recalibrate(pipeline: Pipeline, examples: Examples) -> HeldOut:
    """Set thresholds again from the latest field rows, which the pipeline has never seen."""
    rows = (examples.origins == Origin.FIELD).nonzero()[:, 0]
    offsets, pipeline.class_offsets = pipeline.class_offsets, ClassOffsets()
    outcomes = _held_out(rows, _apply(_outcomes, examples, [(pipeline, rows)]))
    pipeline.class_offsets = offsets
    move_thresholds(pipeline, examples, outcomes)
    return outcomes


@one_thread()
@torch.no_grad()
def learning_curve(pipeline: Pipeline, examples: Examples) -> list[dict[str, float]]:
    """Accuracy and log-loss on training and held-out rows, as the head gets more examples."""
    rng = np.random.default_rng(pipeline.task.seed)
    examples = examples[balanced_sample(examples.labels.numpy(), _MAX_CURVE_ROWS, rng)]
    examples = replace(
        examples, embeddings=pipeline.scaled(examples.embeddings.to(pipeline.device)).cpu()
    )
    folds = _folds(pipeline, examples)
    validation = examples[(folds == 0) & (examples.labels < pipeline.task.n_classes)]
    pool = examples[(folds != 0) & examples.have(Role.FIT)]
    if not len(validation) or len(pool.labels.unique()) < pipeline.task.n_outputs:
        return []

    sizes = (int(share * len(pool)) for share in (*_CURVE_SHARES, 1))
    drawn = (balanced_sample(pool.labels.numpy(), size, rng) for size in sizes)
    samples = list({len(rows): rows for rows in drawn}.values())

    def point_for(sample: Array) -> dict[str, float]:
        head, training = deepcopy(pipeline.head).cpu(), pool[sample]
        if isinstance(head, LinearHead) and not head.names_by_logits:
            head.task = replace(head.task, trained_layer=True)  # the curve needs no solve
        head.fit(training.embeddings, training.labels)
        point: dict[str, float] = {"examples": len(training)}
        known = training[training.labels < pipeline.task.n_classes]
        for name, rows in (("train", known), ("val", validation)):
            probabilities = in_chunks(lambda chunk: head(chunk).probabilities, rows.embeddings)
            weights = balancing_weights(rows.labels)
            own = probabilities.gather(1, rows.labels[:, None])[:, 0].clamp_min(1e-6)
            point[f"{name}_loss"] = float(weights @ -own.log())
            point[f"{name}_accuracy"] = float(weights[probabilities.argmax(1) == rows.labels].sum())
        return point

    # The largest starts first, so that the others are fitted beside it.
    return list(reversed(fit_each(point_for, samples[::-1], pipeline.config, pool)))


def fit_each(
    fit: Callable[[Item], Result], items: Sequence[Item], config: Config, examples: Examples
) -> list[Result]:
    """Side by side where that is safe. Each fit takes a copy of most of the examples."""
    size, is_safe = examples.embeddings.numel(), is_thread_safe(config)
    return list(side_by_side(fit, items, size, is_thread_safe=is_safe))


def _in_usual_classes(examples: Examples, n_classes: int) -> Tensor:
    """A mask of the rows of known classes that are neither thin nor added."""
    apart = added_classes(examples, n_classes) | thin_classes(examples, n_classes)
    return torch.isin(examples.labels, (~apart).nonzero())


def _apart_from_fit(examples: Examples) -> Tensor:
    """A mask of the rows of whose group nothing is fitted on."""
    return ~torch.isin(examples.groups, examples.groups[examples.have(Role.FIT)])


def _folds(pipeline: Pipeline, examples: Examples, count: int = _FOLDS) -> Tensor:
    """A row that is not fitted on shares the fold of its group's rows that are."""
    fits = examples.have(Role.FIT)
    # Field examples are spread by themselves, so that each is scored by a fit on most others.
    kinds = 2 * examples.labels + examples.from_field
    groups = examples.groups.unique(return_inverse=True)[1]
    fold_of_group = torch.full((len(examples),), NEVER_HELD_OUT)
    fold_of_group[groups[fits]] = torch.from_numpy(
        assign_folds(
            examples.labels[fits].numpy(),
            groups[fits].numpy(),
            (examples.roles != Role.FIT)[fits].numpy(),
            pipeline.config.calibration.folds or count,
            np.random.default_rng(pipeline.task.seed),
            kinds=kinds[fits].numpy(),
            later=(examples.origins == Origin.LEARNED)[fits].numpy(),
        )
    )
    return fold_of_group[groups]


def _enough_folds(folds: Tensor, examples: Examples) -> Tensor:
    """On large data the first folds hold all that a threshold needs, so the others are not fitted.

    They must also hold some of each class. Field examples are too precious to leave out.
    """
    for last in range(int(folds.max())):
        kept = (folds != NEVER_HELD_OUT) & (folds <= last)
        lost = (folds > last) & ~torch.isin(examples.labels, examples.labels[kept])
        lost |= (folds > last) & examples.from_field
        if len(examples.groups[kept].unique()) >= _ENOUGH_GROUPS and not lost.any():
            return folds.masked_fill(~kept, NEVER_HELD_OUT)
    return folds


def _fit_copies(
    pipeline: Pipeline, examples: Examples, folds: Tensor, shared: SharedFits | None
) -> list[tuple[Pipeline, Tensor]]:
    """A copy for each fold, then the pipeline itself; each with the rows that it never saw."""
    fits = examples.have(Role.FIT)
    if not (shared and (0, type(pipeline.head)) in shared):
        known = _scaled(pipeline, examples[fits & (examples.labels < pipeline.task.n_classes)])
        if pipeline.head.protects_small_classes:
            # A few examples of one class must not change a setting that serves all the others.
            usual = _in_usual_classes(known, pipeline.task.n_classes)
            known = known[usual] if len(known.labels[usual].unique()) > 1 else known
        pipeline.head.choose(known.embeddings, known.labels, known.groups)
        del known

    numbers = [fold for fold in folds.unique().tolist() if fold != NEVER_HELD_OUT]
    copies = [(deepcopy(pipeline), folds == fold) for fold in numbers]
    copies.append((pipeline, _apart_from_fit(examples)))

    def fit_copy(number: int) -> None:
        copy, unseen = copies[number]
        rows = examples[fits & ~unseen]
        if copy.filter:
            whole = min(MAX_FILTER_ROWS, int(fits.sum()))
            copy.filter.data_share = min(MAX_FILTER_ROWS, len(rows)) / whole
        scaled = _scaled(copy, rows)
        steps: list[Any] = [(copy.head, _fit_head, scaled), (copy.filter, _fit_filter, scaled)]
        steps += [
            (r, partial(_fit_post_processor, copy.task), rows)
            for r in copy.post_processors.values()
        ]
        for stage, fit, given in steps:
            if stage and shared and (number, type(stage)) in shared:
                stage.load_state_dict(shared[number, type(stage)])
            elif stage:
                fit(stage, given)
                if shared is not None:
                    shared[number, type(stage)] = deepcopy(stage.state_dict())
        advance(1)

    # A fit without folds may be one of several at once, whose bars would overwrite each other.
    with progress("Fitting", len(copies)) if numbers else nullcontext(lambda _: None) as advance:
        fit_each(fit_copy, range(len(copies)), pipeline.config, examples)
    return copies


def _with_tuning_folds(
    copies: list[tuple[Pipeline, Tensor]], examples: Examples, folds: Tensor
) -> tuple[list[tuple[Pipeline, Tensor]], Tensor]:
    """Deals out the groups that were held out of training, each fold to a copy of the whole fit."""
    *others, (pipeline, apart) = copies
    rows = apart & (examples.roles == Role.HELD_OUT)
    if not rows.any():
        return copies, folds
    # In the order of the classes, so that each class is spread over the folds.
    _, firsts, members = np.unique(examples.groups[rows], return_index=True, return_inverse=True)
    places = np.lexsort((firsts, examples.labels[rows].numpy()[firsts])).argsort()
    own = torch.from_numpy(places[members] % _FOLDS) + int(folds.max()) + 1
    folds = folds.masked_scatter(rows, own)
    for fold in own.unique():
        others.append((deepcopy(pipeline, {id(pipeline.filter): pipeline.filter}), folds == fold))
    return [*others, (pipeline, apart & ~rows)], folds


def _scaled(pipeline: Pipeline, examples: Examples) -> Examples:
    """Fits the pipeline's scaling, if it has one, and applies it."""
    if pipeline.scaling:
        pipeline.scaling.fit(examples.embeddings[examples.labels < pipeline.task.n_classes])
    return replace(examples, embeddings=pipeline.scaled(examples.embeddings))


def _fit_head(head: Head, examples: Examples) -> None:
    # Field examples are few, and show what the model will meet, so each counts twice.
    if (field := examples.from_field).any():
        examples = examples[torch.cat([torch.arange(len(field)), field.nonzero()[:, 0]])]
    head.fit(examples.embeddings, examples.labels)


def _fit_filter(stage: Filter, examples: Examples) -> None:
    known = (examples.labels < stage.task.n_classes).nonzero()[:, 0]
    rng = np.random.default_rng(stage.task.seed)
    rows = known[balanced_sample(examples.labels[known].numpy(), MAX_FILTER_ROWS, rng)]
    stage.fit(stage.task.prepare(examples.embeddings[rows]))


def _fit_post_processor(task: Task, post_processor: PostProcessor, examples: Examples) -> None:
    known = examples[examples.labels < task.n_classes]
    post_processor.fit(known.embeddings, known.labels)


def _apply(measure: Measure, examples: Examples, parts: list[tuple[Pipeline, Tensor]]) -> Tensor:
    """`measure` of some rows by each pipeline, in that order."""
    chunks = [(one, chunk) for one, rows in parts if len(rows) for chunk in rows.split(CHUNK)]

    def work(chunk: tuple[Pipeline, Tensor]) -> Tensor:
        pipeline, rows = chunk
        return measure(pipeline, examples.embeddings[rows], examples.labels[rows])

    # Most of the work is to compare each row with the examples that a stage keeps.
    size = len(chunks[0][1]) * min(len(examples), MAX_FILTER_ROWS)
    is_safe = is_thread_safe(parts[0][0].config)
    return torch.cat(side_by_side(work, chunks, size, is_thread_safe=is_safe))


def _observe(pipeline: Pipeline, embeddings: Tensor, labels: Tensor) -> Tensor:
    return pipeline.head.observe(pipeline.scaled(embeddings), labels)


def _stage_scores(pipeline: Pipeline, embeddings: Tensor, labels: Tensor) -> Tensor:
    return torch.stack(list(pipeline.stage_scores(embeddings)[1].values()), dim=1)


def _outcomes(pipeline: Pipeline, embeddings: Tensor, labels: Tensor) -> Tensor:
    scores = pipeline.scores(embeddings)
    return torch.stack([scores.total, scores.head.probabilities.argmax(1).float()], dim=1)


def _held_out(rows: Tensor, outcomes: Tensor) -> HeldOut:
    return HeldOut(rows, outcomes[:, 0], outcomes[:, 1].long())
