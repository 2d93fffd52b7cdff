"""A user's own part of a recipe: an object, or its `class_path` and `init_args` in a config."""

import inspect
import sys
from argparse import ArgumentError
from collections.abc import Callable, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

from pydantic_core import core_schema

from openset.errors import OpenSetError

CLASS_PATH, INIT_ARGS = "class_path", "init_args"
ARGUMENT_KEYS = INIT_ARGS, "dict_kwargs"


class Component:
    """Making one imports nothing, so it is safe to read from a model file.

    It is no data class, since `model_dump` would take one apart and lose the object.
    """

    def __init__(
        self,
        class_path: str,
        init_args: Mapping[str, Any] | None = None,
        dict_kwargs: Mapping[str, Any] | None = None,
        given: Any = None,
    ) -> None:
        """`dict_kwargs` pass without a check. `given` is the object, where Python has it."""
        self.class_path, self.given = class_path, given
        self.init_args, self.dict_kwargs = init_args or {}, dict_kwargs or {}
        self.is_from_model_file = False

    @classmethod
    def of(cls, value: Any) -> Self:
        if isinstance(value, cls):
            return value
        if isinstance(value, str):
            value = {CLASS_PATH: value}
        if not isinstance(value, Mapping):
            if isinstance(value, int | float | list | tuple | None):
                raise ValueError("should be a class_path with its init_args")
            named = value if hasattr(value, "__qualname__") else type(value)
            return cls(f"{named.__module__}.{named.__qualname__}", given=value)
        path, arguments = value.get(CLASS_PATH), [value.get(k) or {} for k in ARGUMENT_KEYS]
        if value.keys() - {CLASS_PATH, *ARGUMENT_KEYS}:
            raise ValueError("should have only class_path and init_args")
        if not (isinstance(path, str) and "." in path.replace(":", ".")):
            raise ValueError("should have a class_path that names its module, such as my.Class")
        if not all(isinstance(section, Mapping) for section in arguments):
            raise ValueError("should have its init_args as lines of `key: value`")
        return cls(path, *arguments)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        plain = core_schema.plain_serializer_function_ser_schema(cls.plain, when_used="json")
        return core_schema.no_info_plain_validator_function(cls.of, serialization=plain)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Component) and self.plain() == other.plain()

    def __repr__(self) -> str:
        return repr(self.plain())

    def __getstate__(self) -> dict[str, Any]:
        """A finished model must pickle, whatever it was trained with."""
        return vars(self) | {"given": None}

    def __deepcopy__(self, memo: Any) -> Self:
        """Every copy of a pipeline copies its config, and a logger cannot be copied."""
        return self

    @property
    def name(self) -> str:
        return self.class_path.replace(":", ".").rpartition(".")[2]

    def plain(self) -> dict[str, Any]:
        sections = zip(ARGUMENT_KEYS, (self.init_args, self.dict_kwargs), strict=True)
        return {CLASS_PATH: self.class_path} | {k: _plain(v) for k, v in sections if v}

    def build(self, *first: Any) -> Any:
        """Imports the class and makes the object. `first` is what a run passes, such as weights.

        An object from Python is the result already, unless it is a class or there is a `first`.
        """
        if self.given is not None and not (
            first or inspect.isclass(self.given) or self.dict_kwargs
        ):
            return self.given
        make = self.given if self.given is not None else self.imported()
        try:
            return make(*first, **_built(self._checked(make, len(first))), **self.dict_kwargs)
        except (ArgumentError, TypeError, ValueError, AssertionError) as error:
            raise OpenSetError(f"cannot make {self.class_path}: {error}") from error

    def imported(self) -> Callable[..., Any]:
        if self.is_from_model_file:
            raise OpenSetError(
                f"a model file names {self.class_path}, and nothing that it names is imported; "
                "pass your recipe again, with this model as the source"
            )
        # A script finds the modules beside it, but an installed command would not.
        if (here := str(Path.cwd())) not in sys.path:
            sys.path.append(here)
        try:
            found: Callable[..., Any] = resolve_name(self.class_path)
        except (ImportError, AttributeError, ValueError) as error:
            raise OpenSetError(f"cannot import {self.class_path}: {error}") from error
        return found

    def _checked(self, make: Callable[..., Any], n_first: int) -> dict[str, Any]:
        """Converted to the types that a class declares, as LightningCLI does it."""
        if not (self.init_args and inspect.isclass(make)):
            return dict(self.init_args)
        from jsonargparse import ArgumentParser

        parser = ArgumentParser(exit_on_error=False)
        skip: set[str | int] = {n_first} if n_first else set()
        parser.add_class_arguments(
            make, INIT_ARGS, fail_untyped=False, skip=skip, instantiate=False
        )
        parsed = parser.instantiate(parser.parse_object({INIT_ARGS: dict(self.init_args)}))
        return {name: parsed[INIT_ARGS][name] for name in self.init_args}


def _built(value: Any) -> Any:
    """With the nested components that jsonargparse leaves, where a parameter has no type."""
    if isinstance(value, list):
        return [_built(item) for item in value]
    if not isinstance(value, dict):
        return value
    return (
        Component.of(value).build() if CLASS_PATH in value else {k: _built(value[k]) for k in value}
    )


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, str | int | float | None):
        return value
    return str(value) if isinstance(value, Path) else Component.of(value).plain()
