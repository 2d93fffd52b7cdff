"""Each command is a thin call of a public function."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

import openset
from openset.cli import options as o
from openset.cli import tables
from openset.cli.results import check_predictions_file, deliver_predictions
from openset.config import DEFAULT_FILTER
from openset.files import check_output_file
from openset.messages import log
from openset.registry import FILTERS, HEADS
from openset.settings import make_config

app = typer.Typer(
    help='An image classifier that names a known class or says "unknown".',
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(openset.__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    output: Annotated[Path, o.output_flag("The folder for the model and its results.")] = Path(
        "checkpoints/demo"
    ),
    seed: o.Seed = None,
    device: o.Device = None,
    force: o.Force = False,
) -> None:
    """Train on bundled digits, hold four out, and compare the heads."""
    tables.show_heads(openset.demo(output, force=force, **o.given(seed=seed, device=device)))


@app.command()
def train(
    data: o.Data,
    config: o.ConfigFile = None,
    output: Annotated[Path, o.output_flag("The model file to write.")] = Path(
        "checkpoints/model.ckpt"
    ),
    head: Annotated[
        str | None, o.flag("Default: blend; knn for a table.", "|".join(HEADS.names))
    ] = None,
    filter: Annotated[
        str | None, o.flag(f"Default: {DEFAULT_FILTER}.", "|".join(FILTERS.names))
    ] = None,
    backbone: o.Backbone = None,
    weights: Annotated[
        Path | None, o.flag("The backbone's weights, in place of a download.")
    ] = None,
    image_size: o.ImageSize = None,
    mode: Annotated[
        str | None, o.flag("Default: frozen where there are weights.", "frozen|finetune|scratch")
    ] = None,
    known: Annotated[str | None, o.flag("Train on these classes only.", "A,B,...")] = None,
    label: o.Label = None,
    features: o.Features = None,
    hold_out: Annotated[int | None, o.flag("Leave out this many classes, by seed.")] = None,
    catch_all: Annotated[str | None, o.flag("The class that holds negatives.", "NAME")] = None,
    reject_rate: o.RejectRate = None,
    threshold: Annotated[
        str | None,
        o.flag("A number is the lowest confidence to accept.", "calibrated|published|NUMBER"),
    ] = None,
    source: o.Source = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue an interrupted run.")] = False,
    seed: o.Seed = None,
    device: o.Device = None,
    data_root: o.DataRoot = None,
    assignments: o.Assignments = None,
    force: o.Force = False,
) -> None:
    """Train a model and calibrate its threshold."""
    settings = o.settings_from(
        config,
        assignments,
        head=head,
        filter=filter,
        backbone=backbone,
        weights=weights,
        image_size=image_size,
        mode=mode,
        known=known,
        label=label,
        features=features,
        hold_out=hold_out,
        catch_all=catch_all,
        reject_rate=reject_rate,
        threshold=threshold,
        seed=seed,
        device=device,
        data_root=data_root,
    )
    # The reused model's head is not known yet, and may well have a published rule.
    make_config({"head": "softmax"} if source else None, settings)
    check_output_file(output, force=force, inputs=[data, config, source, settings.get("weights")])
    openset.train(data, settings, output=output, source=source, resume=resume, force=force)


@app.command()
def predict(
    model: o.Model,
    inputs: o.Inputs,
    output: Annotated[
        Path | None, o.output_flag("A .csv or .jsonl file. Default: CSV on standard output.")
    ] = None,
    reject_rate: o.RejectRate = None,
    device: o.Device = None,
    data_root: o.DataRoot = None,
    force: o.Force = False,
) -> None:
    """Name each image's class, or say that it is unknown."""
    if output:
        check_predictions_file(output, force=force, inputs=[model, *inputs])
    classifier = openset.load(model, **o.given(device=device))
    predictions = classifier.stream(inputs, **o.given(reject_rate=reject_rate, data_root=data_root))
    raise typer.Exit(deliver_predictions(predictions, output))


@app.command()
def evaluate(
    model: o.Model,
    data: o.Data,
    output: Annotated[
        Path | None, o.output_flag("The folder for the results. Default: MODEL-evaluation.")
    ] = None,
    reject_rate: o.RejectRate = None,
    device: o.Device = None,
    data_root: o.DataRoot = None,
    force: o.Force = False,
) -> None:
    """Measure a model on labelled images that it has not seen."""
    folder = output or model.with_name(f"{model.stem}-evaluation")
    flags = o.given(reject_rate=reject_rate, device=device, data_root=data_root)
    tables.show_metrics(openset.evaluate(model, data, folder, force=force, **flags).metrics)


@app.command()
def calibrate(
    model: o.Model,
    data: o.Data,
    output: o.NewModel,
    reject_rate: o.RejectRate = None,
    threshold_only: Annotated[
        bool, typer.Option("--threshold-only", help="Move the threshold, and fit nothing.")
    ] = False,
    device: o.Device = None,
    data_root: o.DataRoot = None,
    force: o.Force = False,
) -> None:
    """Adapt to known images from the field, and set the threshold on them."""
    check_output_file(output, force=force, inputs=[model, data])
    flags = o.given(reject_rate=reject_rate, device=device, data_root=data_root)
    openset.calibrate(model, data, threshold_only=threshold_only, **flags).save(output)
    log.info("Saved %s.", output)


@app.command()
def compare(
    data: o.Data,
    config: o.ConfigFile = None,
    output: Annotated[Path, o.output_flag("The folder for the JSON and the plot.")] = Path(
        "checkpoints/comparison"
    ),
    heads: Annotated[str | None, o.flag("Default: all.", "A,B,...")] = None,
    filters: Annotated[str | None, o.flag("Default: all, or the config's.", "A,B,...")] = None,
    splits: Annotated[
        str,
        typer.Option(
            metavar="N|FILE", help="How many seeded splits, or JSON lists of known classes."
        ),
    ] = "3",
    hold_out: Annotated[
        int | None, o.flag("Classes to leave out of each split. Default: a third.")
    ] = None,
    label: o.Label = None,
    features: o.Features = None,
    backbone: o.Backbone = None,
    image_size: o.ImageSize = None,
    reject_rate: o.RejectRate = None,
    seed: o.Seed = None,
    device: o.Device = None,
    data_root: o.DataRoot = None,
    assignments: o.Assignments = None,
    force: o.Force = False,
) -> None:
    """Rank the heads and filters on your data, with classes held out as unknowns."""
    settings = o.settings_from(
        config,
        assignments,
        hold_out=hold_out,
        label=label,
        features=features,
        backbone=backbone,
        image_size=image_size,
        reject_rate=reject_rate,
        seed=seed,
        device=device,
        data_root=data_root,
    )
    make_config(settings, {"head": "softmax"})
    comparison = openset.compare(
        data,
        settings,
        heads=o.names(heads),
        filters=o.names(filters),
        splits=int(splits) if splits.isdecimal() else splits,
        output=output,
        force=force,
    )
    tables.show_ranking(comparison["ranking"])


@app.command()
def export(
    model: o.Model,
    output: Annotated[Path, o.output_flag("The .onnx file to write.")],
    int8: Annotated[
        bool, typer.Option("--int8", help="Quantise the backbone; needs --data.")
    ] = False,
    data: Annotated[
        str | None, o.flag("The training data, or new images of the known classes.", "DATA")
    ] = None,
    data_root: o.DataRoot = None,
    force: o.Force = False,
) -> None:
    """Write the whole model as one ONNX file, which predicts without torch."""
    flags = o.given(data=data, data_root=data_root)
    tables.show_export(openset.export(model, output, int8=int8, force=force, **flags))


@app.command()
def discover(
    model: o.Model,
    inputs: o.Inputs,
    output: Annotated[Path, o.output_flag("A new folder for the groups and their report.")],
    method: Annotated[
        Literal["linkage", "pcn"], typer.Option(help="pcn needs a model trained for it.")
    ] = "linkage",
    groups: Annotated[
        int | None, o.flag("How many groups to make. Default: as many as are found.")
    ] = None,
    min_size: Annotated[int | None, o.flag("Smaller groups are strays. Default: about 5.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Group accepted inputs too.")] = False,
    reject_rate: o.RejectRate = None,
    seed: o.Seed = None,
    device: o.Device = None,
    data_root: o.DataRoot = None,
    force: o.Force = False,
) -> None:
    """Group the rejected inputs into folders that can be renamed and learned."""
    flags = o.given(
        groups=groups,
        min_size=min_size,
        reject_rate=reject_rate,
        seed=seed,
        device=device,
        data_root=data_root,
    )
    found = openset.discover(
        model, inputs, output, method=method, everything=everything, force=force, **flags
    )
    tables.show_groups(found.groups)


@app.command()
def learn(
    model: o.Model,
    output: o.NewModel,
    data: o.OptionalData = None,
    describe: Annotated[
        Path | None,
        o.flag(
            "In place of DATA: descriptions of the model's classes and of new ones.", "CLASSES.csv"
        ),
    ] = None,
    config: o.ConfigFile = None,
    reject_rate: o.RejectRate = None,
    seed: o.Seed = None,
    device: o.Device = None,
    data_root: o.DataRoot = None,
    assignments: o.Assignments = None,
    force: o.Force = False,
) -> None:
    """Add classes or examples, without the old images or training the network."""
    settings = o.settings_from(
        config, assignments, reject_rate=reject_rate, seed=seed, device=device, data_root=data_root
    )
    make_config(settings)
    check_output_file(output, force=force, inputs=[model, data, describe, config])
    learned = openset.learn(model, data, settings, describe=describe)
    learned.model.save(output)
    tables.show_learned(learned.before, learned.after)
    log.info("Saved %s.", output)


@app.command()
def info(
    model: o.Model,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything, as JSON.")] = False,
) -> None:
    """Show a model's settings and classes."""
    summary = openset.info(model)
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        tables.show_info(summary)
