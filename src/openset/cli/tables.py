"""Results as tables on the terminal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from openset.messages import listing, percent, printable

_METRICS = {
    "auroc": "AUROC, known against unknown",
    "oscr": "OSCR",
    "aupr": "AUPR, unknown as positive",
    "fpr95": "Unknowns accepted when 95% of knowns are",
    "macro_f1": "Macro-F1, with unknown as a label",
    "closed_accuracy": "Accuracy on knowns, without rejection",
    "known_rejected": "Knowns rejected",
    "unknown_rejected": "Unknowns caught",
}
_BRIEF_METRICS = {
    "auroc": "AUROC",
    "macro_f1": "Macro-F1",
    "closed_accuracy": "Accuracy",
    "known_rejected": "Knowns rejected",
    "unknown_rejected": "Unknowns caught",
}


def show_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], *, numbers: bool = True
) -> None:
    """Cells are `Text`, so that a class named `[red]` is not taken for markup."""
    first, *others = header
    table = Table(
        Column(first, overflow="fold"),
        *(Column(name, justify="right" if numbers else "left", overflow="fold") for name in others),
        box=box.SIMPLE_HEAD,
        show_header=any(header),
    )
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    Console().print(table)


def show_metrics(metrics: Mapping[str, Any]) -> None:
    counts = [
        ("Known inputs", f"{metrics['n_known']:,}"),
        ("Unknown inputs", f"{metrics['n_unknown']:,}"),
    ]
    show_table(
        ["Metric", "Value"], [*((t, percent(metrics[k])) for k, t in _METRICS.items()), *counts]
    )


def show_heads(results: Mapping[str, Mapping[str, Any]]) -> None:
    rows = (
        [head, *(percent(metrics[key]) for key in _BRIEF_METRICS)]
        for head, metrics in results.items()
    )
    show_table(["Head", *_BRIEF_METRICS.values()], rows)


def show_info(summary: Mapping[str, Any]) -> None:
    config = summary["config"]
    threshold = config["threshold"]
    if threshold == "calibrated":
        threshold = f"calibrated to reject {percent(summary['reject_rate'])} of knowns"
    facts = {
        "Backbone": f"{config['backbone']}, {config['mode']}, {config['image_size']} px",
        "Filter": config["filter"],
        "Head": config["head"],
        "Threshold": threshold,
        "Lowest reject rate": percent(summary["lowest_rate"]),
        "Splits": ", ".join(f"{name} {count:,}" for name, count in summary["splits"].items()),
        "Catch-all examples": summary["catch_all_examples"],
        "Classes left out": listing(summary["held_out_classes"]),
        "Format": summary["format"],
    }
    show_table(["", ""], [fact for fact in facts.items() if fact[1]], numbers=False)
    show_table(
        ["Class", "Examples", "Held out", "Of those, rejected"],
        (
            [n, c["examples"], c["held_out"], percent(c["rejected"])]
            for n, c in summary["classes"].items()
        ),
    )
