"""Builds a `Config` from YAML files, flags and keyword arguments, naming every mistake at once."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from openset.config.components import ARGUMENT_KEYS, CLASS_PATH, Component
from openset.config.schema import Config
from openset.errors import OpenSetError

ConfigSource = Config | Mapping[str, Any] | str | PathLike[str] | None
MAX_CONFIG_BYTES = 1_000_000
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}


class _TextLoader(yaml.BaseLoader):
    """Leaves scalars as text for the schema to type: YAML would read a class `007` as 7."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                problem = f"the key {key.value!r} appears twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        mapping = super().construct_mapping(node, deep)
        return mapping | {k.value: _typed(v) for k, v in node.value if k.value in ARGUMENT_KEYS}


def _typed(node: yaml.Node) -> Any:
    """A class's arguments have no schema here, so they get the types that YAML 1.2 gives them."""
    if isinstance(node, yaml.MappingNode):
        return {str(key.value): _typed(value) for key, value in node.value}
    if isinstance(node, yaml.SequenceNode):
        return [_typed(item) for item in node.value]
    if getattr(node, "style", None):  # it is in quotes
        return node.value
    for kind in (int, float):
        with suppress(ValueError):
            return kind(node.value)
    return _WORDS.get(node.value.lower(), node.value)


_NULL = "tag:yaml.org,2002:null"
_TextLoader.add_implicit_resolver(_NULL, re.compile(r"^(?:~|null|)$"), ["~", "n", ""])
_TextLoader.add_constructor(_NULL, lambda loader, node: None)


def make_config(*layers: ConfigSource) -> Config:
    """Merge the layers, later ones winning, and check the result."""
    try:
        return Config.model_validate(merge_settings(*layers))
    except ValidationError as error:
        mistakes = "\n  ".join(_describe(mistake) for mistake in error.errors())
        raise OpenSetError(f"the settings are not valid:\n  {mistakes}") from None


def merge_settings(*layers: ConfigSource) -> dict[str, Any]:
    """The settings that the layers give, without defaults and unchecked."""
    merged: dict[str, Any] = {}
    for layer in layers:
        if isinstance(layer, Config):
            layer = layer.model_dump(exclude_unset=True)
        elif isinstance(layer, str | PathLike):
            layer = _read_config(Path(layer))
        elif not isinstance(layer, Mapping | None):
            kind = type(layer).__name__
            raise OpenSetError(
                f"a config is a YAML path, a dict or a Config, not {kind}. "
                "Labels go with their inputs, as one argument: (inputs, labels)"
            )
        for key, value in (layer or {}).items():
            if isinstance(value, Mapping):
                value = merge_settings(_under(merged.get(key), value), value)
            elif hasattr(value, "tolist"):  # from NumPy, pandas or torch
                value = value.tolist()
            merged[key] = value
    return merged


def _under(earlier: Any, later: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """What stays of a section. Another class does not take over the earlier one's arguments."""
    earlier = earlier.plain() if isinstance(earlier, Component) else earlier
    if not isinstance(earlier, dict):
        return None
    return earlier if later.get(CLASS_PATH) in (None, earlier.get(CLASS_PATH)) else None


def files_in_settings(settings: Mapping[str, Any]) -> list[Any]:
    """What merged settings name for a run to read."""
    pcn = settings.get("pcn")
    validation = pcn.get("validation") if isinstance(pcn, dict) else None
    return [settings.get("weights"), settings.get("exclude"), validation]


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`training.epochs=3` becomes `{"training": {"epochs": "3"}}`."""
    layers = []
    for assignment in assignments:
        path, equals, text = assignment.partition("=")
        if not equals:
            raise OpenSetError(f"--set takes key.path=value, not {assignment!r}")
        keys, value = path.strip().split("."), _parse_yaml(text, f"--set {path}")
        if {*keys} & {*ARGUMENT_KEYS} and (node := yaml.compose(text, _TextLoader)):
            value = _typed(node)
        for key in reversed(keys):
            value = {key: value}
        layers.append(value)
    return merge_settings(*layers)


def read_yaml(path: Path) -> Any:
    """A YAML or JSON file, with every scalar as text."""
    if not path.is_file():
        raise OpenSetError(f"there is no file {path}")
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise OpenSetError(f"{path} is over {MAX_CONFIG_BYTES:,} bytes, too large for settings")
    return _parse_yaml(path.read_bytes(), str(path))


def _read_config(path: Path) -> dict[str, Any]:
    settings = read_yaml(path)
    if not isinstance(settings, dict | None):
        raise OpenSetError(f"{path} should hold lines of `key: value`")
    return settings or {}


def _parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise OpenSetError(f"{origin}{line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise OpenSetError(f"{origin} is not UTF-8 text") from None


def _describe(mistake: Mapping[str, Any]) -> str:
    path = [str(part) for part in mistake["loc"]]
    message = str(mistake["msg"]).removeprefix("Value error, ").removeprefix("Input ")
    if not path:
        return message
    if mistake["type"] == "extra_forbidden":
        return f"{'.'.join(path)}: unknown key{_suggestion(path)}"
    if mistake["type"] == "model_type":
        message = "should be a section of keys"
    return f"{'.'.join(path)}: {message}, not {mistake['input']!r}"


def _suggestion(path: list[str]) -> str:
    keys = _key_paths(Config)
    same_name = [key for key in keys if key.endswith(f".{path[-1]}")]
    close = same_name or get_close_matches(".".join(path), keys, n=1)
    return f"; did you mean {close[0]}?" if close else ""


def _key_paths(schema: type[BaseModel]) -> list[str]:
    paths = []
    for name, field in schema.model_fields.items():
        paths.append(name)
        if isinstance(field.default, BaseModel):
            paths += [f"{name}.{key}" for key in _key_paths(type(field.default))]
    return paths
