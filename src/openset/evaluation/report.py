"""The report of `evaluate`."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.colors import to_rgb

from openset.data.names import CATCH_ALL, in_order
from openset.data.sample import Array
from openset.evaluation.against import Change
from openset.explaining.explain import Explainer, Explanation, card_of
from openset.measuring.labelled import Evaluation
from openset.metrics.figures import PLAIN, TECHNICAL, UNKNOWN
from openset.model.classifier import OpenSetClassifier
from openset.model.evaluable import EvaluableModel
from openset.reports import charts
from openset.reports.charts import as_uri, colour_of, new_axes
from openset.reports.maps import Point, map_points
from openset.reports.page import about_model, threshold_of, write_page

_RATES = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3)
_MISTAKES_SHOWN = 12
_CHANGES_SHOWN = 24
_MISTAKES_PER_CLASS = 3
_MAX_CONFUSION_CLASSES = 120
_MAX_LEGEND = 30
_GRID = 220
_MARGIN = 0.25
_MAX_POINTS = 1500
_UNKNOWN_SHADE = (0.87, 0.87, 0.87)


def map_of(model: EvaluableModel, evaluation: Evaluation) -> list[Point]:
    """Empty where the decision regions take its place."""
    if isinstance(model, OpenSetClassifier) and _has_regions(model):
        return []
    truth = evaluation.truth.numpy()
    marks = np.where(truth == UNKNOWN, " (unknown)", "").tolist()
    titles = [sample.label + mark for sample, mark in zip(evaluation.samples, marks, strict=True)]
    return map_points(evaluation.embeddings, model.task.metric, truth, titles)


def write_results_report(
    path: Path,
    model: EvaluableModel,
    evaluation: Evaluation,
    points: list[Point],
    changes: Sequence[Change],
    reject_rate: float | None,
) -> None:
    truth, scores = evaluation.truth.numpy(), evaluation.verdicts.score.numpy()
    unknown, threshold = truth == UNKNOWN, threshold_of(model, reject_rate)
    legend = model.classes if len(model.classes) <= _MAX_LEGEND else []
    rate = None if threshold is None else max(reject_rate or model.reject_rate, model.lowest_rate)
    # An export gives answers alone: it has no head to look into.
    classifier = model if isinstance(model, OpenSetClassifier) else None
    regions = classifier and _decision_regions(classifier, evaluation, reject_rate)
    curves, setting = model.history.curves, classifier and classifier.pipeline.head.chosen_setting()
    write_page(
        path,
        "results.html",
        model.modality,
        **about_model(model),
        metrics=evaluation.metrics,
        plain=PLAIN,
        technical=TECHNICAL,
        changes=_changes(changes),
        unreadable=len(evaluation.predictions) - len(truth),
        rate=rate,
        expected_rate=rate and _expected_rate(model, evaluation, rate),
        histogram=charts.score_histogram(
            {"Known": scores[~unknown], "Unknown": scores[unknown]}, threshold
        ),
        acceptance=_acceptance_curves(evaluation),
        rates=_other_rates(model, evaluation, rate),
        confusion=_confusion(model, evaluation),
        impostors=_accepted_unknowns(model, evaluation),
        mistakes=_mistakes(evaluation, Explainer(classifier) if classifier else None),
        points=points,
        regions=regions,
        legend=[(name, colour_of(number)) for number, name in enumerate(legend)],
        curves={key: charts.training_curve(curves, key) for key in ("loss", "accuracy") if curves},
        by_examples=bool(curves) and "examples" in curves[0],
        setting_name=setting and setting.name,
        setting=setting and len(setting.curve) > 1 and charts.setting_curve(*setting),
    )


def _expected_rate(model: EvaluableModel, evaluation: Evaluation, rate: float) -> float:
    """For the data's mix of classes, some of which may have a rate of their own."""
    rates = torch.tensor([model.config.class_rates.get(name, rate) for name in model.classes])
    return float(rates[evaluation.truth[evaluation.truth != UNKNOWN]].mean())


def _acceptance_curves(evaluation: Evaluation) -> dict[str, str]:
    if evaluation.metrics["auroc"] is None:
        return {}
    verdicts, unknown = evaluation.verdicts, evaluation.truth.numpy() == UNKNOWN
    accepted, scores = (verdicts.rejected_by == 0).numpy(), verdicts.score.numpy()
    named = (verdicts.nearest == evaluation.truth).numpy()

    def curve(counts: Array, title: str) -> str:
        in_use = accepted[unknown].mean(), (accepted & counts)[~unknown].mean()
        return charts.acceptance_curve(scores, unknown, counts, title, in_use)

    oscr = curve(named, "Knowns accepted and rightly named")
    return {"roc": curve(~unknown, "Knowns accepted"), "oscr": oscr}


def _other_rates(
    model: EvaluableModel, evaluation: Evaluation, own: float | None
) -> list[dict[str, Any]]:
    verdicts, unknown = evaluation.verdicts, evaluation.truth == UNKNOWN
    rows = []
    for rate in sorted(rate for rate in {*_RATES, own or _RATES[0]} if rate >= model.lowest_rate):
        rejected = verdicts.p_value <= rate
        right = (verdicts.nearest == evaluation.truth)[~rejected]
        outcomes = {"known": rejected[~unknown], "unknown": rejected[unknown], "right": right}
        shares = {name: float(v.float().mean()) if len(v) else None for name, v in outcomes.items()}
        rows.append({"rate": rate, **shares})
    return rows


def _answers_by_unknown_class(evaluation: Evaluation, n_classes: int) -> dict[str, Array]:
    """How often each unknown class got each answer. The last answer is "unknown"."""
    counts: dict[str, Array] = defaultdict(lambda: np.zeros(n_classes + 1, dtype=int))
    samples, answers = evaluation.samples, evaluation.verdicts.answers.tolist()
    for row in np.flatnonzero(evaluation.truth == UNKNOWN).tolist():
        counts[samples[row].label or CATCH_ALL][answers[row]] += 1
    return {name: counts[name] for name in in_order(counts)}


def _confusion(model: EvaluableModel, evaluation: Evaluation) -> dict[str, Any]:
    """Where there are very many classes, the matrix shows those with the most mistakes."""

    def worst(mistakes: Any) -> Array:
        return np.sort(np.argsort(-np.array(mistakes), kind="stable")[:_MAX_CONFUSION_CLASSES])

    def row(name: str, counts: Array, right: int) -> dict[str, Any]:
        shares = counts / max(counts.sum(), 1)
        cells = [(int(counts[c]), shares[c], c == right) for c in columns]
        return {"name": name, "is_unknown": right == last, "cells": cells}

    matrix, last = np.array(evaluation.metrics["confusion"]["matrix"]), len(model.classes)
    known = worst((matrix.sum(0) + matrix.sum(1) - 2 * matrix.diagonal())[:-1])
    columns, unknown = [*known, last], list(_answers_by_unknown_class(evaluation, last).items())
    rows = [row(model.classes[label], matrix[label], label) for label in known]
    for index in worst([counts[:-1].sum() for _, counts in unknown]):
        rows.append(row(unknown[index][0], unknown[index][1], last))
    return {
        "labels": [*(model.classes[label] for label in known), CATCH_ALL],
        "rows": rows,
        "left_out": last + len(unknown) - len(rows),
    }


def _accepted_unknowns(model: EvaluableModel, evaluation: Evaluation) -> list[dict[str, Any]]:
    """For each unknown class, how often it is accepted, and as what."""
    rows = []
    for name, counts in _answers_by_unknown_class(evaluation, len(model.classes)).items():
        passes = +Counter(dict(zip(model.classes, counts.tolist(), strict=False)))
        size, usual = int(counts.sum()), passes.most_common(3)
        rows.append({"name": name, "size": size, "accepted": passes.total() / size, "as": usual})
    return sorted((row for row in rows if row["as"]), key=lambda row: -row["accepted"])


def _varied(rows: Sequence[int], labels: Sequence[str], most: int) -> list[int]:
    """The first rows, with only a few of each class, so that no class fills the sheet."""
    seen: Counter[str] = Counter()
    turns = {}
    for row in rows:
        turns[row] = seen[labels[row]] // _MISTAKES_PER_CLASS
        seen[labels[row]] += 1
    return sorted(rows, key=turns.__getitem__)[:most]


def _changes(changes: Sequence[Change]) -> dict[str, list[Change]]:
    labels = [change.sample.label for change in changes]
    sheets = {}
    for way in ("worse", "better", "neither"):
        rows = [row for row, change in enumerate(changes) if change.direction == way]
        sheets[way] = [changes[row] for row in _varied(rows, labels, _CHANGES_SHOWN)]
    return {way: sheet for way, sheet in sheets.items() if sheet}


def _mistakes(
    evaluation: Evaluation, explainer: Explainer | None
) -> dict[str, list[dict[str, Any]]]:
    """The most confident mistakes of each kind."""
    verdicts, truth, samples = evaluation.verdicts, evaluation.truth, evaluation.samples
    known, accepted = truth != UNKNOWN, verdicts.rejected_by == 0
    misnamed = known & accepted & (verdicts.nearest != truth)
    kinds = {
        "Unknowns that passed as known": (~known & accepted, verdicts.score),
        "Knowns given the wrong name": (misnamed, verdicts.score),
        "Knowns that were rejected": (known & ~accepted, -verdicts.score),
    }
    predictions = [p for p in evaluation.predictions if p.status != "error"]

    def card(row: int) -> dict[str, Any]:
        parts = samples[row], predictions[row], evaluation.embeddings[row].numpy()
        explanation = explainer.explain(*parts) if explainer else Explanation(predictions[row], [])
        return card_of(samples[row], explanation)

    sheets, labels = {}, [sample.label for sample in samples]
    for title, (wrong, doubt) in kinds.items():
        rows = sorted(np.flatnonzero(wrong).tolist(), key=doubt.tolist().__getitem__)
        sheets[title] = [card(row) for row in _varied(rows, labels, _MISTAKES_SHOWN)]
    return {title: sheet for title, sheet in sheets.items() if sheet}


def _has_regions(model: OpenSetClassifier) -> bool:
    columns = model.record.columns
    return len(columns) == 2 and not any(column.categories for column in columns)


def _decision_regions(
    model: OpenSetClassifier, evaluation: Evaluation, reject_rate: float | None
) -> str | None:
    """A picture for a model of two numeric features."""
    if not _has_regions(model):
        return None
    columns = model.record.columns
    step = -(-len(evaluation.truth) // _MAX_POINTS)
    tested, truth = evaluation.embeddings[::step, :2].numpy(), evaluation.truth[::step].numpy()
    # A single wild row must not shrink the rest to a dot.
    shown = np.concatenate([tested, model.real_examples.embeddings[:, :2]])
    low, high = np.quantile(shown, [0.005, 0.995], axis=0)
    margin = _MARGIN * np.maximum(high - low, 1e-3)
    low, high = low - margin, high + margin
    grid = np.stack(np.meshgrid(*np.linspace(low, high, _GRID).T), axis=2).reshape(-1, 2)
    grid = np.pad(grid, [(0, 0), (0, model.n_features - 2)])  # rows that lack no value
    answers = model.pipeline.predict(torch.from_numpy(grid).float(), reject_rate).answers

    colours = np.array([to_rgb(str(colour_of(number))) for number in range(len(model.classes))])
    shades = np.vstack([0.7 + 0.3 * colours, _UNKNOWN_SHADE])  # the answer -1 takes the last
    scale, centre = np.array([(column.scale, column.centre) for column in columns]).T
    (left, bottom), (right, top), points = (v * scale + centre for v in (low, high, tested))
    axes = new_axes(columns[0].name, columns[1].name, size=(6, 4.4))
    picture = shades[answers].reshape(_GRID, _GRID, 3)
    axes.imshow(picture, extent=(left, right, bottom, top), origin="lower", aspect="auto")
    (x, y), known = points.T, truth >= 0
    axes.scatter(x[known], y[known], 16, colours[truth[known]], edgecolors="white", linewidths=0.4)
    axes.scatter(x[~known], y[~known], 14, "#222222", marker="x", linewidths=0.8)
    axes.set(xlim=(left, right), ylim=(bottom, top))
    return as_uri(axes)
