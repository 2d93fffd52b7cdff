"""The reports' charts, as SVG. Class names stay in the page, where the browser has the fonts."""

import base64
import io
from collections.abc import Mapping, Sequence
from colorsys import hls_to_rgb
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from openset.data.sample import Array

KNOWN_COLOUR, UNKNOWN_COLOUR, _INK = "#0b6fb8", "#d95f02", "#333333"
_BINS = 45
_CURVE_POINTS = 400
_GOLDEN_ANGLE = 137.508


def score_histogram(scores: Mapping[str, Array], threshold: float | None) -> str:
    """Each series as shares of itself. The last bar also holds everything beyond it."""
    scores = {name: values for name, values in scores.items() if len(values)}
    everything = np.concatenate(list(scores.values()))
    low, high = np.quantile(everything, [0.005, 0.97])
    if threshold is not None:
        high = max(min(high, threshold + 3 * abs(threshold - low)), threshold + 1)
        low = min(low, threshold - 1)
    axes = new_axes("Score (higher is more unknown)", "Share of inputs")
    edges = np.linspace(low, high + 1e-6, _BINS)
    for (name, values), colour in zip(scores.items(), (KNOWN_COLOUR, UNKNOWN_COLOUR), strict=False):
        shares = np.histogram(values.clip(low, high), edges)[0] / len(values)
        shade = UNKNOWN_COLOUR if name == "Unknown" else colour
        axes.stairs(shares, edges, fill=True, alpha=0.55, color=shade, label=name)
    if threshold is not None:
        axes.axvline(threshold, color=_INK, linestyle="--", label="Threshold")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return as_uri(axes)


def acceptance_curve(
    scores: Array, unknown: Array, counts: Array, title: str, marked: tuple[float, float]
) -> str:
    """The share of knowns that `counts` and are accepted, against the unknowns accepted."""
    thresholds = np.quantile(scores, np.linspace(0, 1, _CURVE_POINTS))
    x = np.searchsorted(np.sort(scores[unknown]), thresholds, side="right") / unknown.sum()
    y = np.searchsorted(np.sort(scores[counts]), thresholds, side="right") / (~unknown).sum()
    axes = new_axes("Unknowns accepted", title)
    axes.plot([0, *x], [0, *y], color=KNOWN_COLOUR)
    axes.plot(*marked, "o", color=_INK, label="This model's threshold")
    axes.set(xlim=(-0.02, 1.02), ylim=(0, 1.02))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return as_uri(axes)


def training_curve(points: Sequence[Mapping[str, float]], measure: str) -> str:
    step = "epoch" if "epoch" in points[0] else "examples"
    axes = new_axes("Epoch" if step == "epoch" else "Training examples", measure.capitalize())
    for part, name, colour in (
        ("train", "Training", KNOWN_COLOUR),
        ("val", "Validation", UNKNOWN_COLOUR),
    ):
        if f"{part}_{measure}" in points[0]:
            values = [point[f"{part}_{measure}"] for point in points]
            axes.plot([point[step] for point in points], values, ".-", color=colour, label=name)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if measure == "accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return as_uri(axes)


def setting_curve(name: str, value: float, curve: Any) -> str:
    settings, training, validation = np.asarray(curve).T
    axes = new_axes(name, "Accuracy")
    axes.plot(settings, training, ".-", color=KNOWN_COLOUR, label="Training")
    axes.plot(settings, validation, ".-", color=UNKNOWN_COLOUR, label="Validation")
    axes.axvline(value, color=_INK, linestyle="--", label="In use")
    axes.set_xscale("log")
    axes.set_xticks(settings, [f"{setting:g}" for setting in settings])
    axes.minorticks_off()
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return as_uri(axes)


def new_axes(x_label: str, y_label: str, size: tuple[float, float] = (4.4, 3.1)) -> Axes:
    axes = Figure(figsize=size, layout="constrained").subplots()
    axes.set_xlabel(x_label, parse_math=False)
    axes.set_ylabel(y_label, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    return axes


def as_uri(axes: Axes) -> str:
    if axes.get_legend_handles_labels()[0]:
        # Above the plot, where no line can cross it.
        axes.legend(
            loc="lower left", bbox_to_anchor=(-0.1, 1), ncols=3, frameon=False, fontsize="small"
        )
    figure, svg = axes.get_figure(root=True), io.BytesIO()
    assert figure is not None
    with mpl.rc_context({"svg.hashsalt": "openset"}):
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def colour_of(number: int) -> str | None:
    if number < 0:
        return None
    hue = (205 + number * _GOLDEN_ANGLE) % 360 / 360
    return to_hex(hls_to_rgb(hue, (0.42, 0.58, 0.5)[number % 3], 0.7))
