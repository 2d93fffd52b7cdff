"""Arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from openset.config import DEFAULT_BACKBONE
from openset.errors import OpenSetError
from openset.settings import ConfigSource, make_config, merge_settings, parse_assignments


def _existing_model(path: Path | None) -> Path | None:
    if path is not None and not path.is_file():
        raise OpenSetError(f"there is no model file {path}")
    return path


def _existing_data(data: str | None) -> str | None:
    from openset.data.sources import check_data

    if data is not None:
        check_data(data)
    return data


def _existing_inputs(inputs: list[str]) -> list[str]:
    from openset.data.inputs import check_inputs

    check_inputs(inputs)
    return inputs


def _valid_setting(parameter: typer.CallbackParam, value: Any) -> Any:
    if value is not None:
        make_config({str(parameter.name): value})
    return value


def flag(help: str, metavar: str | None = None) -> Any:
    return typer.Option(help=help, metavar=metavar, show_default=False)


def output_flag(help: str) -> Any:
    return typer.Option("--output", "-o", help=help)


Model = Annotated[Path, typer.Argument(help="A model file.", callback=_existing_model)]
Source = Annotated[
    Path | None,
    typer.Option(
        "--from", metavar="MODEL", help="Reuse this model's backbone.", callback=_existing_model
    ),
]
_DATA = typer.Argument(
    help="A folder of class folders, one with train/ and test/, a CSV of path and label, "
    "torchvision:MNIST, builtin:digits, or a table of features.",
    callback=_existing_data,
)
Data = Annotated[str, _DATA]
OptionalData = Annotated[str | None, _DATA]
Inputs = Annotated[
    list[str],
    typer.Argument(
        help="Images, folders, CSVs with a path column, or feature tables.",
        callback=_existing_inputs,
    ),
]
NewModel = Annotated[Path, output_flag("The new model file.")]
ConfigFile = Annotated[Path | None, typer.Option("--config", "-c", help="A YAML file of settings.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any key of the config.")
]
RejectRate = Annotated[
    float | None,
    typer.Option(help="The share of known inputs that may be rejected.", callback=_valid_setting),
]
Device = Annotated[
    str | None,
    typer.Option(metavar="auto|cpu|cuda|mps", help="Where to run.", callback=_valid_setting),
]
Seed = Annotated[
    int | None, typer.Option(help="Fixes every random choice.", callback=_valid_setting)
]
Backbone = Annotated[
    str | None, flag(f"small-cnn, a timm name or torchvision:NAME. Default: {DEFAULT_BACKBONE}.")
]
ImageSize = Annotated[int | None, flag("The side of the network's input, in pixels.")]
Label = Annotated[
    str | None, flag("DATA is a table of features, with the class in this column.", "COLUMN")
]
Features = Annotated[
    str | None, flag("The table's columns to use. Default: all others.", "A,B,...")
]
DataRoot = Annotated[Path | None, flag("Where torchvision data sets are kept. Default: data.")]
Force = Annotated[bool, typer.Option("--force", help="Replace what is at the output.")]


def names(listed: str | None) -> list[str] | None:
    return None if listed is None else [name.strip() for name in listed.split(",")]


def given(**flags: Any) -> dict[str, Any]:
    """The flags that the user passed, so that the others keep their defaults."""
    return {name: value for name, value in flags.items() if value is not None}


def settings_from(
    config: ConfigSource, assignments: list[str] | None, **flags: Any
) -> dict[str, Any]:
    """The file, then the flags, then `--set`."""
    return merge_settings(config, given(**flags), parse_assignments(assignments or []))
