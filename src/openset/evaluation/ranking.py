"""Methods in order of their mean AUROC, as data, as tables and as plots."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from openset.evaluation.tables import LATEX_START, MARKDOWN_START, Table
from openset.measuring.unknowns import FIGURES
from openset.outputs import starts_with
from openset.reports.charts import KNOWN_COLOUR, new_axes
from openset.runtime.files import atomic_write
from openset.runtime.messages import listing, log

_SOFTWARE = "openset compare"
RANKING_FILES = {
    "comparison.json": starts_with(r'{\n "splits": \[\n  \[\n'),
    "comparison.png": starts_with(f".PNG.*Software.{_SOFTWARE}"),
    "openness.png": starts_with(f".PNG.*Software.{_SOFTWARE}"),
    "comparison.md": starts_with(MARKDOWN_START),
    "comparison.tex": starts_with(LATEX_START),
}
_FIGURES = ["auroc", "oscr", "aupr", "fpr95", "macro_f1", "closed_accuracy"]
_FIGURES += ["known_rejected", "unknown_rejected", "pixel_flips"]
_PLOTTED = {
    "auroc": "AUROC",
    "unknown_rejected": "Unknowns caught",
    "known_rejected": "Knowns rejected",
    "closed_accuracy": "Accuracy",
}


class Comparison(TypedDict):
    splits: list[list[str]]  # the known classes of each split
    ranking: list[dict[str, Any]]  # best first; each metric has `mean`, `std` and `splits`
    runs: NotRequired[list[dict[str, int]]]  # the `split` and the `seed` of each of those values
    chosen: NotRequired[str]  # the backbone that `auto` would take


def rank(results: Mapping[tuple[str, str], Sequence[Mapping[str, Any]]]) -> list[dict[str, Any]]:
    """`results` holds the metrics of each split, by head and filter."""
    ranking: list[dict[str, Any]] = []
    for (head, name), splits in results.items():
        figures = {key: _summary([split.get(key) for split in splits]) for key in _FIGURES}
        ranking.append({"head": head, "filter": name, **figures})
        if sets := dict.fromkeys(one for split in splits for one in split.get("unknowns", ())):
            ranking[-1]["unknowns"] = {
                one: {
                    k: _summary([s["unknowns"].get(one, {}).get(k) for s in splits])
                    for k in FIGURES
                }
                for one in sets
            }
        if points := [point for split in splits for point in split.get("openness", ())]:
            ranking[-1]["openness"] = _by_openness(points)
    return sorted(ranking, key=lambda method: -(method["auroc"]["mean"] or 0))


def write_ranking(comparison: Comparison, folder: Path) -> None:
    with atomic_write(folder / "comparison.json", text=True) as out:
        json.dump(comparison, out, indent=1, allow_nan=False)
    ranking, table = comparison["ranking"], Table.of(comparison["ranking"])
    for name, text in {
        "comparison.md": table.as_markdown(),
        "comparison.tex": table.as_latex(),
    }.items():
        with atomic_write(folder / name, text=True) as out:
            out.write(text)
    for name, plot in {
        "comparison.png": _plot(ranking),
        "openness.png": _openness(ranking),
    }.items():
        if plot is None:
            (folder / name).unlink(missing_ok=True)  # an earlier run's would pass for this run's
            continue
        with atomic_write(folder / name) as out:
            plot.savefig(out, format="png", dpi=110, metadata={"Software": _SOFTWARE})
    log.info("Wrote %s to %s.", listing(n for n in RANKING_FILES if (folder / n).exists()), folder)


def _by_openness(points: list[dict[str, float]]) -> list[dict[str, Any]]:
    values = defaultdict(list)
    for point in points:
        values[point["openness"], point["unknown_classes"]].append(point["macro_f1"])
    return [
        {"openness": share, "unknown_classes": count, "macro_f1": _summary(list(scores))}
        for (share, count), scores in sorted(values.items())
    ]


def _name_of(method: Mapping[str, Any]) -> str:
    pair = method["head"] + ("" if method["filter"] == "none" else f" + {method['filter']}")
    return str(method.get("backbone", pair))


def _openness(ranking: Sequence[Mapping[str, Any]]) -> Figure | None:
    """Each head behind its best filter, which keeps the lines few enough to tell apart."""
    best = {m["head"]: m for m in reversed(ranking) if m.get("openness")}
    if not best:
        return None
    axes = new_axes("Openness", "Macro-F1", size=(7.5, 4.2))
    for method, marker in zip((m for m in ranking if m is best.get(m["head"])), cycle("osD^v")):
        points = [(point["openness"], point["macro_f1"]["mean"]) for point in method["openness"]]
        axes.plot(*zip(*points, strict=True), marker=marker, markersize=4, label=_name_of(method))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    for text in axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False).get_texts():
        text.set_parse_math(False)
    return axes.get_figure(root=True)


def _summary(values: list[float | None]) -> dict[str, Any]:
    present = [value for value in values if value is not None]
    mean = float(np.mean(present)) if present else None
    std = float(np.std(present, ddof=1)) if len(present) > 1 else None
    return {"mean": mean, "std": std, "splits": values}


def _plot(ranking: Sequence[Mapping[str, Any]]) -> Figure:
    figure = Figure(figsize=(10, 1.4 + 0.25 * len(ranking)), layout="constrained")
    figure.supxlabel("A blue dot is the mean; a grey mark is one run.", fontsize="medium")
    # Backbones are all tried at the same share of knowns rejected.
    left_out = "known_rejected" if "backbone" in ranking[0] else "closed_accuracy"
    keys = [key for key in _PLOTTED if key != left_out]
    panels = figure.subplots(1, len(keys), sharey=True)
    for axes, key in zip(panels, keys, strict=True):
        for row, method in enumerate(ranking):
            if method[key]["mean"] is not None:
                values = [value for value in method[key]["splits"] if value is not None]
                axes.plot(values, [row] * len(values), "|-", color="#999999", linewidth=0.6)
                axes.plot(method[key]["mean"], row, "o", color=KNOWN_COLOUR)
        axes.set_title(_PLOTTED[key])
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.locator_params(axis="x", nbins=5)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.2)
    names = [_name_of(method) for method in ranking]
    panels[0].set_yticks(range(len(ranking)), names, parse_math=False)
    panels[0].set_ylim(len(ranking) - 0.5, -0.5)
    return figure
