"""The commands that make a model. Each is a thin call of a public function."""

from pathlib import Path
from typing import Annotated

import typer

import openset
from openset.cli import display
from openset.cli import options as o
from openset.config.merging import files_in_settings, make_config
from openset.config.methods import FILTERS, HEADS
from openset.config.schema import DEFAULT_FILTER
from openset.outputs import check_output_file
from openset.runtime.messages import log


def demo(
    output: Annotated[Path, o.output_flag("The folder for the model and its results.")] = Path(
        "checkpoints/demo"
    ),
    seed: o.Seed = None,
    device: o.Device = None,
    force: o.Force = False,
) -> None:
    """Train on bundled digits, leave four out, and compare the heads."""
    display.show_heads(openset.demo(output, force=force, **o.given(seed=seed, device=device)))


def train(
    context: typer.Context,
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
    weights: o.Weights = None,
    image_size: o.ImageSize = None,
    mode: Annotated[
        str | None, o.flag("Default: frozen where there are weights.", "frozen|finetune|scratch")
    ] = None,
    known: Annotated[str | None, o.flag("Train on these classes only.", "A,B,...")] = None,
    label: o.Label = None,
    features: o.Features = None,
    group: o.Group = None,
    hold_out: Annotated[int | None, o.flag("Leave out this many classes, by seed.")] = None,
    exclude: o.Exclude = None,
    catch_all: o.CatchAll = None,
    reject_rate: o.RejectRate = None,
    threshold: Annotated[
        str | None,
        o.flag("A number is the lowest confidence to accept.", "calibrated|published|NUMBER"),
    ] = None,
    source: o.Source = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue an interrupted run.")] = False,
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
    """Train a model and calibrate its threshold."""
    settings = o.settings_from(context)
    # With --from the head is not known yet, so check with one that allows every threshold.
    make_config({"head": "softmax"} if source else None, settings)
    given = o.data_from(context, data)
    inputs = [given, config, source, *files_in_settings(settings)]
    check_output_file(output, force=force, inputs=inputs)
    openset.train(given, settings, output=output, source=source, resume=resume, force=force)


def calibrate(
    context: typer.Context,
    model: o.Model,
    output: o.NewModel,
    data: o.OptionalData = None,
    reject_rate: o.RejectRate = None,
    catch: Annotated[
        float | None, o.flag("Find the rate that catches this share of DATA's unknowns.", "SHARE")
    ] = None,
    threshold_only: Annotated[
        bool, typer.Option("--threshold-only", help="Move the threshold, and fit nothing.")
    ] = False,
    device: o.Device = None,
    layout: o.Layout = None,
    path_column: o.PathColumn = None,
    label_column: o.LabelColumn = None,
    images: o.Images = None,
    encoding: o.Encoding = None,
    data_root: o.DataRoot = None,
    force: o.Force = False,
) -> None:
    """Adapt to known images from the field, or choose another reject rate."""
    given = o.data_from(context, data)
    check_output_file(output, force=force, inputs=[model, given])
    flags = o.given(reject_rate=reject_rate, catch=catch, device=device, data_root=data_root)
    openset.calibrate(model, given, threshold_only=threshold_only, **flags).save(output)
    log.info("Saved %s.", output)


def learn(
    context: typer.Context,
    model: o.Model,
    output: o.NewModel,
    data: o.OptionalData = None,
    describe: Annotated[
        Path | None,
        o.flag("In place of DATA: the names of new classes, or descriptions.", "CLASSES.csv"),
    ] = None,
    config: o.ConfigFile = None,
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
    """Add classes or examples, without the old images or training the network."""
    settings = o.settings_from(context, but="describe")
    make_config(settings)
    given = o.data_from(context, data)
    check_output_file(output, force=force, inputs=[model, given, describe, config])
    learned = openset.learn(model, given, settings, describe=describe)
    learned.model.save(output)
    display.show_learned(learned.comparison)
    log.info("Saved %s.", output)


def export(
    context: typer.Context,
    model: o.Model,
    output: Annotated[Path, o.output_flag("The .onnx file to write.")],
    with_examples: Annotated[
        bool, typer.Option("--with-examples", help="Add the record of examples, for evaluate.")
    ] = False,
    int8: Annotated[
        bool, typer.Option("--int8", help="Quantise the backbone; needs --data.")
    ] = False,
    data: o.DataFlag = None,
    layout: o.Layout = None,
    path_column: o.PathColumn = None,
    label_column: o.LabelColumn = None,
    images: o.Images = None,
    encoding: o.Encoding = None,
    data_root: o.DataRoot = None,
    force: o.Force = False,
) -> None:
    """Write the whole model as one ONNX file, which predicts without torch."""
    flags = o.given(data=o.data_from(context, data), data_root=data_root)
    flags["with_examples"] = with_examples
    display.show_export(openset.export(model, output, int8=int8, force=force, **flags))
