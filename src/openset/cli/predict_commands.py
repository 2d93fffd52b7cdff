"""The commands that run a model on inputs, and leave the model as it is."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

import openset
from openset.cli import display
from openset.cli import options as o
from openset.cli.prediction_output import check_predictions_file, deliver_predictions
from openset.runtime.messages import log, printable

_DRIFTED = 3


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


def explain(
    context: typer.Context,
    model: o.Model,
    inputs: o.Inputs,
    output: Annotated[Path | None, o.output_flag("A .html page, with a heat map of each.")] = None,
    reject_rate: o.RejectRate = None,
    device: o.Device = None,
    path_column: o.PathColumn = None,
    images: o.Images = None,
    encoding: o.Encoding = None,
    data_root: o.DataRoot = None,
    force: o.Force = False,
) -> None:
    """Show each input's nearest classes, and where in its picture the evidence lies."""
    flags = o.given(reject_rate=reject_rate, device=device, data_root=data_root)
    given = o.data_from(context, inputs)
    display.show_explanations(openset.explain(model, given, output, force=force, **flags))


def drift(
    context: typer.Context,
    model: o.Model,
    inputs: o.Inputs,
    as_json: Annotated[bool, typer.Option("--json", help="Print the evidence, as JSON.")] = False,
    device: o.Device = None,
    path_column: o.PathColumn = None,
    images: o.Images = None,
    encoding: o.Encoding = None,
    data_root: o.DataRoot = None,
) -> None:
    """Say whether inputs have stopped looking like the calibration examples."""
    flags = o.given(device=device, data_root=data_root)
    found = openset.drift(model, o.data_from(context, inputs), **flags)
    print(json.dumps(found.as_dict(), indent=2) if as_json else printable("\n".join(found.lines)))
    raise typer.Exit(_DRIFTED if found.drifted else 0)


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
