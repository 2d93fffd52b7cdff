"""Methods in order of their mean AUROC, as data and as a plot."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from openset.outputs import starts_with
from openset.reports.charts import KNOWN_COLOUR
from openset.runtime.files import atomic_write
from openset.runtime.messages import listing, log

_SOFTWARE = "openset compare"
RANKING_FILES = {
    "comparison.json": starts_with(r'{\n "splits": \[\n  \[\n'),
    "comparison.png": starts_with(f".PNG.*Software.{_SOFTWARE}"),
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
    chosen: NotRequired[str]  # the backbone that `auto` would take


def rank(results: Mapping[tuple[str, str], Sequence[Mapping[str, Any]]]) -> list[dict[str, Any]]:
    """`results` holds the metrics of each split, by head and filter."""
    ranking: list[dict[str, Any]] = []
    for (head, name), splits in results.items():
        figures = {key: _summary([split.get(key) for split in splits]) for key in _FIGURES}
        ranking.append({"head": head, "filter": name, **figures})
    return sorted(ranking, key=lambda method: -(method["auroc"]["mean"] or 0))


def write_ranking(comparison: Comparison, folder: Path) -> None:
    with atomic_write(folder / "comparison.json", text=True) as out:
        json.dump(comparison, out, indent=1, allow_nan=False)
    with atomic_write(folder / "comparison.png") as out:
        plot = _plot(comparison["ranking"])
        plot.savefig(out, format="png", dpi=110, metadata={"Software": _SOFTWARE})
    log.info("Wrote %s to %s.", listing(RANKING_FILES), folder)


def _summary(values: list[float | None]) -> dict[str, Any]:
    present = [value for value in values if value is not None]
    mean = float(np.mean(present)) if present else None
    std = float(np.std(present, ddof=1)) if len(present) > 1 else None
    return {"mean": mean, "std": std, "splits": values}


def _plot(ranking: Sequence[Mapping[str, Any]]) -> Figure:
    figure = Figure(figsize=(10, 1.4 + 0.25 * len(ranking)), layout="constrained")
    figure.supxlabel("A blue dot is the mean; a grey mark is one split.", fontsize="medium")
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
    names = [m["head"] + ("" if m["filter"] == "none" else f" + {m['filter']}") for m in ranking]
    names = [method.get("backbone", name) for method, name in zip(ranking, names, strict=True)]
    panels[0].set_yticks(range(len(ranking)), names, parse_math=False)
    panels[0].set_ylim(len(ranking) - 0.5, -0.5)
    return figure
