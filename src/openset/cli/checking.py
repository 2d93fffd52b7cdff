"""The commands that look into data, or into a verdict. Each is a thin call of a public function."""

from pathlib import Path
from typing import Annotated

import typer

import openset
from openset.cli import display
from openset.cli import options as o
from openset.config.merging import make_config
from openset.outputs import check_output_file
from openset.runtime.messages import printable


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
    layout: o.Layout = None,
    path_column: o.PathColumn = None,
    label_column: o.LabelColumn = None,
    images: o.Images = None,
    encoding: o.Encoding = None,
    data_root: o.DataRoot = None,
    assignments: o.Assignments = None,
    force: o.Force = False,
) -> None:
    """Find wrong labels, strays, copies and unreadable files before you train."""
    settings = o.settings_from(context)
    make_config(settings)
    check_output_file(output / "issues.csv", force=True, inputs=[config])
    found = openset.audit(o.data_from(context, data), output, settings, force=force)
    print(printable("\n".join(found.lines)))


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
