"""The commands that start from labelled data: `demo`, `audit`, `train` and `compare`."""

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
from openset.runtime.messages import printable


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


@o.with_reading_flags
def audit(
    context: typer.Context,
    data: o.Data,
    output: Annotated[Path, o.output_flag("The folder for issues.csv and the report.")] = Path(
        "checkpoints/audit"
    ),
    config: o.ConfigFile = None,
    backbone: Annotated[str | None, o.flag("A pretrained one. Default: that of train.")] = None,
    weights: o.Weights = None,
    image_size: o.ImageSize = None,
    label: o.Label = None,
    features: o.Features = None,
    group: o.Group = None,
    catch_all: o.CatchAll = None,
    seed: o.Seed = None,
    device: o.Device = None,
    data_root: o.DataRoot = None,
    assignments: o.Assignments = None,
    force: o.Force = False,
) -> None:
    """Find wrong labels, strays, copies and unreadable files before you train."""
    settings = o.settings_from(context)
    make_config(settings)
    check_output_file(output / "issues.csv", force=True, inputs=[config])
    found = openset.audit(data, output, settings, force=force)
    print(printable("\n".join(found.lines)))


@o.with_reading_flags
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
    data_root: o.DataRoot = None,
    assignments: o.Assignments = None,
    force: o.Force = False,
) -> None:
    """Train a model and calibrate its threshold."""
    settings = o.settings_from(context)
    # With --from the head is not known yet, so check with one that allows every threshold.
    make_config({"head": "softmax"} if source else None, settings)
    inputs = [data, config, source, *files_in_settings(settings)]
    check_output_file(output, force=force, inputs=inputs)
    openset.train(data, settings, output=output, source=source, resume=resume, force=force)


@o.with_reading_flags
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
    comparison = openset.compare(data, settings, **flags)
    (display.show_backbones if backbones else display.show_ranking)(comparison["ranking"])
