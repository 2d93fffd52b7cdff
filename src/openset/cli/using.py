"""The commands that use or measure a model. Each is a thin call of a public function."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

import openset
from openset.cli import display
from openset.cli import options as o
from openset.cli.results import check_predictions_file, deliver_predictions
from openset.config.merging import make_config
from openset.outputs import check_output_file
from openset.runtime.messages import log


def predict(
    context: typer.Context,
    model: o.Model,
    inputs: o.Inputs,
    output: Annotated[
        Path | None, o.output_flag("A .csv or .jsonl file. Default: CSV on standard output.")
    ] = None,
    reject_rate: o.RejectRate = None,
    device: o.Device = None,
    path_column: o.PathColumn = None,
    images: o.Images = None,
    encoding: o.Encoding = None,
    data_root: o.DataRoot = None,
    force: o.Force = False,
) -> None:
    """Name each image's class, or say that it is unknown."""
    given = o.data_from(context, inputs)
    if output:
        check_predictions_file(output, force=force, inputs=[model, given])
    classifier = openset.load(model, **o.given(device=device))
    predictions = classifier.stream(given, **o.given(reject_rate=reject_rate, data_root=data_root))
    raise typer.Exit(deliver_predictions(predictions, output))


def evaluate(
    context: typer.Context,
    model: o.Model,
    data: o.Data,
    output: Annotated[
        Path | None, o.output_flag("The folder for the results. Default: MODEL-evaluation.")
    ] = None,
    against: o.Against = None,
    reject_rate: o.RejectRate = None,
    exclude: o.Exclude = None,
    device: o.Device = None,
    layout: o.Layout = None,
    path_column: o.PathColumn = None,
    label_column: o.LabelColumn = None,
    images: o.Images = None,
    encoding: o.Encoding = None,
    data_root: o.DataRoot = None,
    force: o.Force = False,
) -> None:
    """Measure a model on labelled images that it has not seen."""
    folder = output or model.with_name(f"{model.stem}-evaluation")
    flags = o.given(reject_rate=reject_rate, device=device, data_root=data_root)
    flags |= o.given(against=against, exclude=exclude)
    evaluation = openset.evaluate(model, o.data_from(context, data), folder, force=force, **flags)
    display.show_metrics(evaluation.metrics)


def compare(
    context: typer.Context,
    data: o.Data,
    config: o.ConfigFile = None,
    output: Annotated[Path, o.output_flag("The folder for the JSON and the plot.")] = Path(
        "checkpoints/comparison"
    ),
    heads: Annotated[str | None, o.flag("Default: all.", "A,B,...")] = None,
    filters: Annotated[str | None, o.flag("Default: all, or the config's.", "A,B,...")] = None,
    backbones: Annotated[
        str | None, o.flag("Rank these instead. auto stands for its short list.", "A,B,...")
    ] = None,
    splits: Annotated[
        str | None,
        o.flag("How many seeded splits, or JSON lists of known classes. Default: 3.", "N|FILE"),
    ] = None,
    hold_out: Annotated[
        int | None, o.flag("Classes to leave out of each split. Default: a third.")
    ] = None,
    label: o.Label = None,
    features: o.Features = None,
    group: o.Group = None,
    backbone: o.Backbone = None,
    image_size: o.ImageSize = None,
    reject_rate: o.RejectRate = None,
    seed: o.Seed = None,
    device: o.Device = None,
    layout: o.Layout = None,
    path_column: o.PathColumn = None,
    label_column: o.LabelColumn = None,
    images: o.Images = None,
    encoding: o.Encoding = None,
    data_root: o.DataRoot = None,
    assignments: o.Assignments = None,
    force: o.Force = False,
) -> None:
    """Rank heads and filters, or backbones, on your data, with classes left out as unknowns."""
    settings = o.settings_from(context)
    make_config(settings, {"head": "softmax"})
    flags = o.given(heads=o.names(heads), filters=o.names(filters), output=output, force=force)
    flags["splits"] = int(splits) if splits and splits.isdecimal() else splits
    flags["backbones"] = o.names(backbones)
    check_output_file(output / "comparison.json", force=True, inputs=[config])
    comparison = openset.compare(o.data_from(context, data), settings, **flags)
    (display.show_backbones if backbones else display.show_ranking)(comparison["ranking"])


def discover(
    context: typer.Context,
    model: o.Model,
    inputs: o.Inputs,
    output: Annotated[Path, o.output_flag("A new folder for the clusters and their report.")],
    method: Annotated[
        Literal["linkage", "pcn"], typer.Option(help="pcn needs a model trained for it.")
    ] = "linkage",
    groups: Annotated[
        int | None, o.flag("How many clusters to make. Default: as many as are found.")
    ] = None,
    min_size: Annotated[
        int | None, o.flag("Smaller clusters are strays. Default: about 5.")
    ] = None,
    names: o.Names = None,
    everything: Annotated[bool, typer.Option("--all", help="Cluster accepted inputs too.")] = False,
    reject_rate: o.RejectRate = None,
    seed: o.Seed = None,
    device: o.Device = None,
    path_column: o.PathColumn = None,
    images: o.Images = None,
    encoding: o.Encoding = None,
    data_root: o.DataRoot = None,
    force: o.Force = False,
) -> None:
    """Cluster the rejected inputs into folders that can be renamed and learned."""
    flags = o.given(groups=groups, min_size=min_size, reject_rate=reject_rate, seed=seed)
    flags |= o.given(names=names, everything=everything, device=device, data_root=data_root)
    given = o.data_from(context, inputs)
    found = openset.discover(model, given, output, method=method, force=force, **flags)
    display.show_clusters(found.groups)
    for word, count in (("coarser", found.coarser), ("finer", found.finer)):
        if count:
            log.info("For %s clusters, run this again with --groups %d --force.", word, count)


def info(
    model: o.Model,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything, as JSON.")] = False,
) -> None:
    """Show the verdict on a model, its settings and its classes."""
    summary = openset.info(model)
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        display.show_info(summary)


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete the embeddings.")] = False,
) -> None:
    """Show where the embedding cache is, and how large."""
    sizes = "{megabytes:,.0f} MB of at most {limit_megabytes:,.0f} MB in {folder}"
    print(sizes.format(**openset.cache(clear=clear)))
