"""The commands that update, export or describe a model file, and `cache`."""

import csv
import json
from pathlib import Path
from typing import Annotated, Any

import typer

import openset
from openset.cli import display
from openset.cli import options as o
from openset.config.merging import make_config
from openset.data.sources import check_inputs
from openset.outputs import check_output_file
from openset.runtime.messages import log

# Some versions of typer spell a flag as its metavar, where the two differ only in case.
_DATA_FLAG = typer.Option(
    "--data", metavar="DATA", help="The training data, or new images of the known classes."
)


@o.with_flags("reject_rate", "device")
def calibrate(
    model: o.Model,
    output: o.NewModel,
    data: o.OptionalData = None,
    catch: Annotated[
        float | None, o.flag("Find the rate that catches this share of DATA's unknowns.", "SHARE")
    ] = None,
    class_rate: Annotated[
        list[str] | None, o.flag("A reject rate for one class. none takes it away.", "NAME=RATE")
    ] = None,
    precision: Annotated[
        list[str] | None,
        o.flag("Find the rate at which this share of a class's answers are right.", "NAME=SHARE"),
    ] = None,
    threshold_only: Annotated[
        bool, typer.Option("--threshold-only", help="Move the threshold, and fit nothing.")
    ] = False,
    force: o.Force = False,
    **flags: Any,
) -> None:
    """Adapt to known images from the field, or choose another reject rate."""
    check_output_file(output, force=force, inputs=[model, data])
    flags["class_rates"] = o.shares_by_name(class_rate, "--class-rate")
    flags["precision"] = o.shares_by_name(precision, "--precision")
    openset.calibrate(model, data, catch=catch, threshold_only=threshold_only, **flags).save(output)
    log.info("Saved %s.", output)


@o.with_flags("config", "reject_rate", "seed", "device", "assignments")
def learn(
    model: o.Model,
    output: o.NewModel,
    data: o.OptionalData = None,
    describe: Annotated[
        Path | None,
        o.flag("In place of DATA: the names of new classes, or descriptions.", "CLASSES.csv"),
    ] = None,
    force: o.Force = False,
    **flags: Any,
) -> None:
    """Add classes or examples, without the old images or training the network."""
    settings = o.settings_from(**flags)
    make_config(settings)
    check_output_file(output, force=force, inputs=[model, data, describe, flags.get("config")])
    learned = openset.learn(model, data, settings, describe=describe)
    learned.model.save(output)
    display.show_learned(learned.comparison)
    log.info("Saved %s.", output)


@o.with_flags("device")
def edit(
    model: o.Model,
    output: o.NewModel,
    rename: Annotated[list[str] | None, o.flag("Give a class another name.", "OLD=NEW")] = None,
    merge: Annotated[list[str] | None, o.flag("Make one class of several.", "A,B=NEW")] = None,
    remove: Annotated[list[str] | None, o.flag("Reject this class from now on.", "NAME")] = None,
    forget: Annotated[list[str] | None, o.flag("Take this example out.", "INPUT")] = None,
    no_negatives: Annotated[
        bool, typer.Option("--no-negatives", help="Drop the examples of a removed class.")
    ] = False,
    force: o.Force = False,
    **flags: Any,
) -> None:
    """Rename, merge or remove classes, or forget examples, without the old images."""
    check_inputs(forget or ())
    check_output_file(output, force=force, inputs=[model, forget])
    renamed = dict(o.pairs(rename, "--rename OLD=NEW"))
    merged: dict[str, list[str]] = {}
    for parts, name in o.pairs(merge, "--merge A,B=NEW"):
        merged.setdefault(name, []).extend(next(csv.reader([parts], skipinitialspace=True)))
    flags |= {"rename": renamed, "merge": merged, "remove": remove or (), "forget": forget}
    edited = openset.edit(model, negatives=not no_negatives, **flags)
    edited.model.save(output)
    display.show_learned(edited.comparison)
    log.info("Saved %s.", output)


@o.with_flags()
def export(
    model: o.Model,
    output: Annotated[Path, o.output_flag("The .onnx file to write.")],
    with_examples: Annotated[
        bool, typer.Option("--with-examples", help="Add the record of examples, for evaluate.")
    ] = False,
    int8: Annotated[
        bool, typer.Option("--int8", help="Quantise the backbone; needs --data.")
    ] = False,
    data: Annotated[str | None, _DATA_FLAG] = None,
    force: o.Force = False,
    **flags: Any,
) -> None:
    """Write the whole model as one ONNX file, which predicts without torch."""
    flags |= {"with_examples": with_examples, "int8": int8, "data": data}
    display.show_export(openset.export(model, output, force=force, **flags))


@o.with_flags()
def info(
    model: o.Model,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything, as JSON.")] = False,
    **flags: Any,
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
