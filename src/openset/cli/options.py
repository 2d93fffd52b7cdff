"""Arguments and flags that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from openset.config.merging import make_config, merge_settings, parse_assignments
from openset.config.schema import DEFAULT_BACKBONE, Config
from openset.data import sources
from openset.data.sources import check_data, check_inputs
from openset.errors import OpenSetError


def _existing_model(path: Path | None) -> Path | None:
    if path is not None and not path.is_file():
        raise OpenSetError(f"there is no model file {path}")
    return path


def _existing_data(context: typer.Context, data: str | None) -> str | None:
    if data is not None:
        check_data(data, context.params.get("encoding"))
    return data


def _existing_inputs(context: typer.Context, inputs: list[str]) -> list[str]:
    check_inputs(inputs, context.params.get("encoding"))
    return inputs


def _known_encoding(encoding: str | None) -> str | None:
    return sources.Data(None, encoding=encoding).encoding


def _valid_setting(parameter: typer.CallbackParam, value: Any) -> Any:
    if value is not None:
        make_config({str(parameter.name): value})
    return value


def flag(help: str, metavar: str | None = None) -> Any:
    return typer.Option(help=help, metavar=metavar, show_default=False)


def setting(help: str, metavar: str | None = None) -> Any:
    """A flag that is named after a key of the config, and is checked at once as that key."""
    return typer.Option(help=help, metavar=metavar, callback=_valid_setting)


def output_flag(help: str) -> Any:
    return typer.Option("--output", "-o", help=help)


Model = Annotated[Path, typer.Argument(help="A model file.", callback=_existing_model)]
_FROM = typer.Option(
    "--from", metavar="MODEL", help="Reuse its backbone.", callback=_existing_model
)
Source = Annotated[Path | None, _FROM]
_AGAINST = typer.Option(metavar="MODEL", help="Compare with this one.", callback=_existing_model)
Against = Annotated[Path | None, _AGAINST]
_DATA = typer.Argument(
    help="A folder or archive of class folders, one with train/ and test/, a list of images, "
    "torchvision:MNIST, builtin:digits, or a table of features.",
    callback=_existing_data,
)
Data = Annotated[str, _DATA]
OptionalData = Annotated[str | None, _DATA]
# Some versions of typer spell a flag as its metavar, where the two differ only in case.
_DATA_FLAG = typer.Option(
    "--data", metavar="DATA", help="The training data, or new images of the known classes."
)
DataFlag = Annotated[str | None, _DATA_FLAG]
_INPUTS = "Images, folders, archives, lists of images, or feature tables."
Inputs = Annotated[list[str], typer.Argument(help=_INPUTS, callback=_existing_inputs)]
NewModel = Annotated[Path, output_flag("The new model file.")]
ConfigFile = Annotated[Path | None, typer.Option("--config", "-c", help="A YAML file of settings.")]
_SET = typer.Option("--set", metavar="KEY=VALUE", help="Any key of the config.")
Assignments = Annotated[list[str] | None, _SET]
RejectRate = Annotated[float | None, setting("The share of known inputs that may be rejected.")]
Device = Annotated[str | None, setting("Where to run.", "auto|cpu|cuda|mps")]
Seed = Annotated[int | None, setting("Fixes every random choice.")]
_BACKBONES = (
    f"auto, siglip2, small-cnn, a timm name or torchvision:NAME. Default: {DEFAULT_BACKBONE}."
)
Backbone = Annotated[str | None, flag(_BACKBONES)]
Weights = Annotated[Path | None, flag("The backbone's weights, in place of a download.")]
CatchAll = Annotated[str | None, flag("The class that holds negatives.", "NAME")]
ImageSize = Annotated[int | None, flag("The side of the network's input, in pixels.")]
Label = Annotated[str | None, flag("DATA is a table, with the class in this column.", "COLUMN")]
Features = Annotated[str | None, flag("The table's columns to use. Default: all others.", "A,B")]
_GROUP = "The table's column that names each row's subject, such as a patient. Default: found."
Group = Annotated[str | None, flag(_GROUP, "COLUMN|none")]
DataRoot = Annotated[Path | None, flag("Where torchvision data sets are kept. Default: data.")]
_LAYOUTS = "Where DATA can be read in two ways: what gives the labels."
_ENCODING = typer.Option(
    metavar="NAME",
    help="Of a list, a table or the names in an archive, if not Unicode. Example: cp932.",
    callback=_known_encoding,
    is_eager=True,  # an archive is opened as soon as its argument is checked
)
_READING_FLAGS = {  # each is named after a field of `sources.Data`
    "layout": flag(_LAYOUTS, "classes|folders|list"),
    "path_column": flag("In a list of images, the column of files.", "NAME"),
    "label_column": flag("In a list of images, the column of classes.", "NAME"),
    "images": flag("The folder that holds a list's images.", "FOLDER"),
    "encoding": _ENCODING,
}
_FOR_LABELS = "layout", "label_column"
Exclude = Annotated[
    Path | None, flag("Leave out what it lists, as audit's issues.csv does.", "FILE")
]
Names = Annotated[Path | None, flag("Candidate names, to suggest one for each cluster.", "FILE")]
Force = Annotated[bool, typer.Option("--force", help="Replace what is at the output.")]


def names(listed: str | None) -> list[str] | None:
    return None if listed is None else [name.strip() for name in listed.split(",")]


def given(**flags: Any) -> dict[str, Any]:
    """The flags that the user passed, so that the others keep their defaults."""
    return {name: value for name, value in flags.items() if value is not None}


def with_reading_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags that say how to read `data` or `inputs`, and passes both on as one `Data`."""
    own = inspect.signature(command).parameters
    source, place = "data" if "data" in own else "inputs", list(own).index("data_root")
    flags = [
        own["data_root"].replace(name=name, annotation=Annotated[str | None, option])
        for name, option in _READING_FLAGS.items()
        if source == "data" or name not in _FOR_LABELS
    ]

    @wraps(command)
    def run(**arguments: Any) -> None:
        choices = given(**{one.name: arguments.pop(one.name) for one in flags})
        if choices and arguments[source]:
            arguments[source] = sources.Data(arguments[source], **choices)
        command(**arguments)

    parameters = list(own.values())
    parameters[place:place] = flags
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {one.name: one.annotation for one in parameters}
    return run


def settings_from(context: typer.Context, but: str = "") -> dict[str, Any]:
    """Merges the config file, then each flag named after a key of the config, then `--set`."""
    values = context.params
    flags = {name: values[name] for name in values if name in Config.model_fields and name != but}
    assignments = parse_assignments(values["assignments"] or [])
    return merge_settings(values["config"], given(**flags), assignments)
