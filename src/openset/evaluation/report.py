"""The report of `evaluate`."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from openset.data.names import CATCH_ALL
from openset.data.sample import Array
from openset.evaluation.measuring import Evaluation
from openset.evaluation.regions import decision_regions
from openset.model.classifier import OpenSetClassifier
from openset.model.new_data import UNKNOWN
from openset.reports import charts
from openset.reports.embedding_map import colour_of, map_points
from openset.reports.page import threshold_of, write_page

_RATES = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3)
_MISTAKES_SHOWN = 16
_MISTAKES_PER_CLASS = 3
_MAX_CONFUSION_CLASSES = 120
_MAX_LEGEND = 30


def write_results_report(
    path: Path, model: OpenSetClassifier, evaluation: Evaluation, reject_rate: float | None
) -> None:
    truth, scores = evaluation.truth.numpy(), evaluation.verdicts.score.numpy()
    unknown, threshold = truth == UNKNOWN, threshold_of(model, reject_rate)
    marks = np.where(unknown, " (unknown)", "")
    titles = [sample.label + mark for sample, mark in zip(evaluation.samples, marks, strict=True)]
    legend = model.classes if len(model.classes) <= _MAX_LEGEND else []
    rate = None if threshold is None else max(reject_rate or model.reject_rate, model.lowest_rate)
    regions = decision_regions(model, evaluation, reject_rate)
    write_page(
        path,
        "results.html",
        model,
        metrics=evaluation.metrics,
        unreadable=len(evaluation.predictions) - len(truth),
        rate=rate,
        histogram=charts.score_histogram(
            {"Known": scores[~unknown], "Unknown": scores[unknown]}, threshold
        ),
        acceptance=_acceptance_curves(evaluation),
        rates=_other_rates(model, evaluation, rate),
        confusion=_confusion(evaluation.metrics["confusion"]),
        impostors=_impostors(model, evaluation),
        mistakes=_mistakes(model, evaluation),
        points=[]
        if regions
        else map_points(model.pipeline.task.prepare(evaluation.embeddings), truth, titles),
        regions=regions,
        legend=[(name, colour_of(number)) for number, name in enumerate(legend)],
    )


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
    model: OpenSetClassifier, evaluation: Evaluation, own: float | None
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


def _confusion(confusion: dict[str, Any]) -> dict[str, Any]:
    """Of very many classes, those with the most mistakes."""
    matrix = np.array(confusion["matrix"])
    mistakes = (matrix.sum(0) + matrix.sum(1) - 2 * matrix.diagonal())[:-1]
    shown = [*np.sort(np.argsort(-mistakes, kind="stable")[:_MAX_CONFUSION_CLASSES]), len(mistakes)]
    shares = matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
    return {
        "labels": [confusion["labels"][index] for index in shown],
        "counts": matrix[np.ix_(shown, shown)].tolist(),
        "shares": shares[np.ix_(shown, shown)].tolist(),
        "left_out": len(matrix) - len(shown),
    }


def _impostors(model: OpenSetClassifier, evaluation: Evaluation) -> list[dict[str, Any]]:
    """For each unknown class, how often it is accepted, and as what."""
    sizes: Counter[str] = Counter()
    passes: dict[str, Counter[str]] = defaultdict(Counter)
    for row in np.flatnonzero(evaluation.truth == UNKNOWN):
        name = evaluation.samples[row].label or CATCH_ALL
        sizes[name] += 1
        if not evaluation.verdicts.rejected_by[row]:
            passes[name][model.classes[evaluation.verdicts.nearest[row]]] += 1
    shares = {name: passes[name].total() / size for name, size in sizes.items()}
    return [
        {"name": n, "size": sizes[n], "accepted": shares[n], "as": passes[n].most_common(3)}
        for n in sorted(shares, key=lambda name: -shares[name])
    ]


def _mistakes(model: OpenSetClassifier, evaluation: Evaluation) -> dict[str, list[dict[str, Any]]]:
    """The surest of each kind, with only a few per class so that one does not fill the sheet."""
    verdicts, truth = evaluation.verdicts, evaluation.truth
    known, accepted = truth != UNKNOWN, verdicts.rejected_by == 0
    kinds = {
        "Unknowns that passed as known": (~known & accepted, verdicts.score),
        "Knowns given the wrong name": (
            known & accepted & (verdicts.nearest != truth),
            verdicts.score,
        ),
        "Knowns that were rejected": (known & ~accepted, -verdicts.score),
    }

    def entry(row: Any) -> dict[str, Any]:
        nearest = model.classes[verdicts.nearest[row]]
        return {"sample": evaluation.samples[row], "nearest": nearest, "accepted": accepted[row]}

    sheets = {}
    for title, (wrong, doubt) in kinds.items():
        seen: Counter[str] = Counter()
        ranked = []
        for row in sorted(np.flatnonzero(wrong), key=doubt.tolist().__getitem__):
            ranked.append((seen[evaluation.samples[row].label] // _MISTAKES_PER_CLASS, row))
            seen[evaluation.samples[row].label] += 1
        shown = sorted(ranked, key=lambda pair: pair[0])[:_MISTAKES_SHOWN]
        sheets[title] = [entry(row) for _, row in shown]
    return {title: sheet for title, sheet in sheets.items() if sheet}
