"""Results as tables on the terminal."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from openset.metrics.figures import PLAIN, TECHNICAL
from openset.runtime.messages import counted, listing, percent, printable

_METRICS = PLAIN | TECHNICAL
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
        pad_edge=False,
        collapse_padding=True,
        show_header=any(header),
    )
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    Console().print(table)


def show_metrics(metrics: Mapping[str, Any]) -> None:
    counts = [
        (f"{kind.title()} inputs", f"{metrics['n_' + kind]:,}") for kind in ("known", "unknown")
    ]
    shares = [
        (title, percent(metrics[key]), " to ".join(map(percent, metrics["intervals"][key])))
        for key, title in _METRICS.items()
        if metrics[key] is not None
    ]
    show_table(["Metric", "Value", "95% interval"], [*shares, *counts])
    if sets := metrics.get("unknowns"):
        titles = {"auroc": "AUROC", "oscr": "OSCR", "fpr95": "FPR95", "unknown_rejected": "Caught"}
        rows = (
            [n, f"{s['n_unknown']:,}", *(percent(s[k]) for k in titles)] for n, s in sets.items()
        )
        show_table(["Unknowns", "Inputs", *titles.values()], rows)
    if "against" in metrics:
        _show_against(metrics["against"])


def _show_against(against: Mapping[str, Any]) -> None:
    rows = [
        (
            title,
            *(percent(figure[side]) for side in ("other", "this")),
            "{:+.1f} ({:+.1f} to {:+.1f})".format(
                *(100 * share for share in (figure["difference"], *figure["interval"]))
            ),
            figure["change"],
        )
        for key, title in _METRICS.items()
        if (figure := against["differences"].get(key))
    ]
    if rows:
        show_table([f"Against {against['model']['id']}", "Other", "This", "Points", ""], rows)
    for side in ("this", "other"):
        if only := against[f"only_{side}_knows"]:
            who, classes = "this" if side == "this" else "the other", listing(only["classes"])
            named = f"{percent(only['named'])} of their {counted(only['n'], 'input')}"
            print(printable(f"Only {who} model knows {classes}. It names {named} rightly."))
    print(
        "Answers changed: {better:,} for the better, {worse:,} for the worse.".format(
            **against["changes"]
        )
    )


def show_heads(results: Mapping[str, Mapping[str, Any]]) -> None:
    def cell(metrics: Mapping[str, Any], key: str) -> str:
        ends = (f"{round(100 * end, 1):g}" for end in metrics["intervals"][key])
        return f"{percent(metrics[key])}\n{' to '.join(ends)}"

    rows = ([head, *(cell(results[head], key) for key in _BRIEF_METRICS)] for head in results)
    show_table(["Head", *_BRIEF_METRICS.values()], rows)
    print("Means of five splits, each above its 95% interval. A reject rate of 5% was asked.")


def show_ranking(ranking: Sequence[Mapping[str, Any]]) -> None:
    def cell(figure: Mapping[str, Any]) -> str:
        spread = "" if figure["std"] is None else f" ±{100 * figure['std']:.1f}"
        return "n/a" if figure["mean"] is None else f"{100 * figure['mean']:.1f}{spread}"

    columns = {key: title for key, title in _BRIEF_METRICS.items() if key != "macro_f1"}
    if any(method["pixel_flips"]["mean"] is not None for method in ranking):
        columns["pixel_flips"] = "One pixel flips"
    rows = ([m["head"], m["filter"], *(cell(m[key]) for key in columns)] for m in ranking)
    show_table(["Head", "Filter", *(f"{title}, %" for title in columns.values())], rows)
    if len(sets := ranking[0].get("unknowns", {})) > 1:
        columns = {"auroc": "AUROC", "fpr95": "FPR95", "unknown_rejected": "Unknowns caught"}
        rows = (
            [name, m["head"], m["filter"], *(cell(m["unknowns"][name][key]) for key in columns)]
            for name in sets
            for m in ranking
        )
        show_table(["Unknowns", "Head", "Filter", *(f"{t}, %" for t in columns.values())], rows)


def show_backbones(ranking: Sequence[Mapping[str, Any]]) -> None:
    keys = "auroc", "closed_accuracy", "unknown_rejected"
    rows = (
        [
            row["backbone"],
            *(f"{100 * row[key]['mean']:.1f}" for key in keys),
            f"{100 * row['gain']:+.1f} ±{100 * row['gain_error']:.1f}" if row["gain"] else "",
            f"{row['images_per_second']:.1f}",
        ]
        for row in ranking
    )
    shares = (f"{_BRIEF_METRICS[key]}, %" for key in keys)
    show_table(["Backbone", *shares, "Gain in AUROC", "Images a second"], rows)


def show_export(figures: Mapping[str, Any]) -> None:
    formats: dict[str, tuple[str, Callable[[Any], str]]] = {
        "megabytes": ("Size", "{:.1f} MB".format),
        "images_compared": ("Images compared with float32", str),
        "verdicts_changed": ("Verdicts changed", percent),
        "embedding_cosine": ("Mean cosine of the embeddings", "{:.4f}".format),
        "caught_before": ("Unknowns caught in float32", percent),
        "caught_after": ("Unknowns caught in int8", percent),
        "auroc_before": ("AUROC in float32", percent),
        "auroc_after": ("AUROC in int8", percent),
    }
    rows = ((formats[k][0], formats[k][1](v)) for k, v in figures.items() if v is not None)
    show_table(["", ""], rows)


def show_info(summary: Mapping[str, Any]) -> None:
    config = summary["config"]
    threshold = config["threshold"]
    if threshold == "calibrated":
        threshold = f"calibrated to reject {percent(summary['reject_rate'])} of knowns"
    print(printable("\n".join(summary["verdict"]["lines"])))
    facts = {
        "ID": summary["id"],
        "Made by": summary["made_by"],
        "Parent": summary["parent"],
        "Backbone": config["image_size"]
        and f"{config['backbone']}, {config['mode']}, {config['image_size']} px",
        "Features": listing(summary["features"], 30),
        "Filter": config["filter"],
        "Head": ", ".join(
            [config["head"], *(f"{k} = {v:g}" for k, v in summary["setting"].items())]
        ),
        "Threshold": threshold,
        "True rate": summary["rate_range"]
        and "{} to {}, from {:,} independent examples".format(
            *map(percent, summary["rate_range"]), summary["independent_examples"]
        ),
        **{
            f"Rate of {name}": percent(own["rate"])
            + (
                ", truly {} to {}".format(*map(percent, ends))
                if (ends := own["rate_range"])
                else ", not promised"
            )
            for name, own in summary["class_rates"].items()
        },
        "Lowest reject rate": percent(summary["lowest_rate"]),
        "Splits": ", ".join(f"{name} {count:,}" for name, count in summary["splits"].items()),
        "Field examples": summary["field_examples"],
        "Catch-all examples": summary["catch_all_examples"],
        "Classes left out": listing(summary["held_out_classes"]),
        "Format": summary["format"],
    }
    show_table(["", ""], [fact for fact in facts.items() if fact[1]], numbers=False)
    show_table(
        ["Class", "Examples", "Held out", "Rightly named", "Rejected"],
        (
            [
                name,
                "described" if c["described"] else c["examples"],
                c["held_out"],
                percent(c["accuracy"]),
                percent(c["rejected"]),
            ]
            for name, c in summary["classes"].items()
        ),
    )
    for line in summary["rules"]:
        print(printable(line))


def show_clusters(clusters: Sequence[Any]) -> None:
    def row(c: Any) -> list[object]:
        suggested = [f"{c.suggested} ({percent(c.suggested_share)})"] if c.suggested else []
        return [c.name, len(c.members), f"{c.nearest} ({percent(c.nearest_share)})", *suggested]

    if clusters:
        header = ["Cluster", "Inputs", "Nearest known class", "Suggested name"]
        show_table(header[: len(row(clusters[0]))], map(row, clusters))


def show_explanations(explanations: Sequence[Any]) -> None:
    rows = (
        [
            one.prediction.name,
            one.prediction.error or one.prediction.label or "unknown",
            ", ".join(f"{name} {distance:.2f}" for name, distance in one.nearest),
        ]
        for one in explanations
    )
    show_table(["Input", "Verdict", "Nearest classes, with their distances"], rows, numbers=False)


def show_learned(rows: Sequence[Mapping[str, Any]]) -> None:
    def cells(row: Mapping[str, Any]) -> list[str]:
        shares = ([percent(s) for s in row[key] if s is not None] for key in ("named", "rejected"))
        count = f"{row['examples']:,}" if row["examples"] is not None else ""
        return [row["title"], count, *(" -> ".join(pair) for pair in shares)]

    header = ["Before -> after, on held-out examples", "Examples", "Rightly named", "Rejected"]
    show_table(header, map(cells, rows))
