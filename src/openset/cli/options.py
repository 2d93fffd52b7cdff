"""Arguments and flags that several commands share."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from openset.config.merging import make_config, merge_settings, parse_assignments
from openset.config.networks import as_network, register_network
from openset.config.schema import DEFAULT_BACKBONE
from openset.data import sources
from openset.data.images.video.opening import is_live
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
    check_inputs(inputs or (), context.params.get("encoding"))
    return inputs


def _existing_footage(context: typer.Context, inputs: list[str]) -> list[str]:
    _existing_inputs(context, [one for one in inputs or () if not is_live(one)])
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


def model_flag(name: str, help: str) -> Any:
    return typer.Option(name, metavar="MODEL", help=help, callback=_existing_model)


Model = Annotated[Path, typer.Argument(help="A model file.", callback=_existing_model)]
_DATA = typer.Argument(
    help="A folder or archive of class folders, one with train/ and test/, a list of images, "
    "detection data (COCO, YOLO, Pascal VOC), torchvision:MNIST, builtin:digits, "
    "or a table of features.",
    callback=_existing_data,
)
Data = Annotated[str, _DATA]
OptionalData = Annotated[str | None, _DATA]
_INPUTS = "Images, videos, folders, archives, lists of images, detection data, or feature tables."
Inputs = Annotated[list[str], typer.Argument(help=_INPUTS, callback=_existing_inputs)]
_FOOTAGE = f"{_INPUTS} Also camera:0, or a stream's address."
Footage = Annotated[list[str], typer.Argument(help=_FOOTAGE, callback=_existing_footage)]
NewModel = Annotated[Path, output_flag("The new model file.")]
_BACKBONES = "auto, siglip2, small-resnet, small-cnn, a timm name or torchvision:NAME."
_GROUP = "The table's column that names each row's subject, such as a patient. Default: found."
_NETWORK = "MODULE.CLASS|CONFIG"
_UNKNOWNS = typer.Option(
    metavar="DATA",
    help="Other data, all of which counts as unknown. Repeat it for a row against each.",
    callback=_existing_inputs,
)
_LAYOUTS = "Where DATA can be read in two ways: what gives the labels."
_ENCODING = typer.Option(
    metavar="NAME",
    help="Of a list, a table or the names in an archive, if not Unicode. Example: cp932.",
    callback=_known_encoding,
    is_eager=True,  # an archive is opened as soon as its argument is checked
)
# Each shared flag's type and option, by the name of the parameter or key that it sets.
_SHARED = {
    "config": (Path, typer.Option("--config", "-c", help="A YAML file of settings.")),
    "assignments": (list[str], typer.Option("--set", metavar="KEY=VALUE", help="Any config key.")),
    "reject_rate": (float, setting("The share of known inputs that may be rejected.")),
    "device": (str, setting("Where to run.", "auto|cpu|cuda|mps")),
    "seed": (int, setting("Fixes every random choice.")),
    "backbone": (str, flag(f"{_BACKBONES} Default: {DEFAULT_BACKBONE}.")),
    "network": (str, flag("Your own network's class, or a config that has the key.", _NETWORK)),
    "unseen": (str, flag("Images that your network has not trained on.", "FOLDER")),
    "unknowns": (list[str], _UNKNOWNS),
    "weights": (Path, flag("The backbone's weights, in place of a download.")),
    "catch_all": (str, flag("The class that holds negatives.", "NAME")),
    "image_size": (int, flag("The side of the network's input, in pixels.")),
    "label": (str, flag("DATA is a table, with the class in this column.", "COLUMN")),
    "features": (str, flag("The table's columns to use. Default: all others.", "A,B")),
    "group": (str, flag(_GROUP, "COLUMN|none")),
    "exclude": (Path, flag("Leave out what it lists, as audit's issues.csv does.", "FILE")),
    "names": (Path, flag("Candidate names, to suggest one for each cluster.", "FILE")),
    "token": (str, flag("Default: OPENSET_TOKEN, which other users cannot see.")),
    "predict_token": (str, flag("It opens only /predict. Default: OPENSET_PREDICT_TOKEN.")),
    "public_url": (str, flag("Its address behind a proxy, with any path.", "URL")),
    "data_root": (Path, flag("Where torchvision data sets are kept. Default: data.")),
    "layout": (str, flag(_LAYOUTS, "classes|folders|list|boxes")),
    "path_column": (str, flag("In a list of images, the column of files.", "NAME")),
    "label_column": (str, flag("In a list of images, the column of classes.", "NAME")),
    "images": (str, flag("The folder that holds a list's images.", "FOLDER")),
    "encoding": (str, _ENCODING),
}
# The fields of `sources.Data`, by the argument that they say how to read.
_READING: dict[str, tuple[str, ...]] = {"inputs": ("layout", "path_column", "images", "encoding")}
_READING["data"] = ("label_column", *_READING["inputs"])
Force = Annotated[bool, typer.Option("--force", help="Replace what is at the output.")]
_Networks = Annotated[
    list[str] | None,
    typer.Option("--network", metavar=_NETWORK, help="The class of a model's own network."),
]
Command = Callable[..., None]


def names(listed: str | None) -> list[str] | None:
    return None if listed is None else [name.strip() for name in listed.split(",")]


def pairs(given: Sequence[str] | None, usage: str) -> list[tuple[str, str]]:
    """The two sides of each `NAME=VALUE`. A name may hold an equals sign too."""
    sides = [text.rpartition("=")[::2] for text in given or ()]
    if not all(left.strip() and right.strip() for left, right in sides):
        raise OpenSetError(f"write it as {usage}")
    if len({left for left, _ in sides}) < len(sides):
        raise OpenSetError(f"{usage.split()[0]} names one class twice")
    return [(left.strip(), right.strip()) for left, right in sides]


def shares_by_name(given: Sequence[str] | None, flag: str) -> dict[str, float | None]:
    listed = pairs(given, usage := f"{flag} NAME=SHARE, with a share such as 0.2")
    try:
        return {name: None if text == "none" else float(text) for name, text in listed}
    except ValueError:
        raise OpenSetError(f"write it as {usage}") from None


def with_flags(*shared: str) -> Callable[[Command], Command]:
    """Adds shared flags to a command, which gets those that the user passed as `**flags`.

    A command with `data` or `inputs` also gets the flags that say how to read it, within a `Data`.
    One with a `model` also gets `--network`.
    """

    def decorate(command: Command) -> Command:
        *own, rest = inspect.signature(command).parameters.values()
        source = next((one.name for one in own if one.name in _READING), "")
        reading = _READING.get(source, ())
        for name in (*shared, *["data_root"] * bool(source), *reading):
            kind, option = _SHARED[name]
            annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
            own.append(
                inspect.Parameter(name, rest.KEYWORD_ONLY, default=None, annotation=annotation)
            )
        if any(one.name == "model" for one in own):
            own.append(
                inspect.Parameter("networks", rest.KEYWORD_ONLY, default=None, annotation=_Networks)
            )

        @wraps(command)
        def run(**arguments: Any) -> None:
            arguments = given(**arguments)
            for network in arguments.pop("networks", ()):
                register_network(network)
            choices = {name: arguments.pop(name) for name in reading if name in arguments}
            if choices and source in arguments:
                arguments[source] = sources.Data(arguments[source], **choices)
            command(**arguments)

        vars(run)["__signature__"] = inspect.Signature(own)
        run.__annotations__ = {one.name: one.annotation for one in own}
        return run

    return decorate


def with_checked_unseen(data: Any, unseen: str | None) -> Any:
    if unseen is not None:
        check_data(unseen)
    return sources.with_unseen(data, unseen)


def given(**flags: Any) -> dict[str, Any]:
    """The flags that the user passed, so that the others keep their defaults."""
    return {name: value for name, value in flags.items() if value is not None}


def settings_from(
    config: Path | None = None, assignments: Sequence[str] = (), **flags: Any
) -> dict[str, Any]:
    """Merges the config file, then the flags, which are named after its keys, and then `--set`."""
    if flags.get("network"):
        named = as_network(flags["network"])
        flags["network"] = named.plain()  # so that a config's arguments for that class stay
    return merge_settings(config, given(**flags), parse_assignments(assignments))
