"""The networks that the user has named, so that a model file which needs one can be opened."""

from os import PathLike
from pathlib import Path
from typing import Any

from openset.config.components import CLASS_PATH, Component
from openset.config.merging import make_config, merge_settings
from openset.errors import OpenSetError

REGISTERED: dict[str, Component] = {}


def register_network(network: Any) -> None:
    """Say which class a model's own network has. Opening a model file never imports it.

    Args:
        network: The class, its `class_path`, or the config file whose `network` names it. A bare
            class gets the `init_args` that the model file has stored.

    Example:
        >>> openset.register_network("my_networks.Net")
        >>> model = openset.load("mine.ckpt")
    """
    component = as_network(network)
    REGISTERED[component.name] = component


def as_network(network: Any) -> Component:
    if isinstance(network, PathLike) or str(network).endswith((".yaml", ".yml", ".json")):
        if not (named := merge_settings(Path(network)).get("network")):
            raise OpenSetError(f"{network} has no key `network`")
        network = named
    component = make_config({"network": network}).network
    assert component is not None
    return component


def registered_for(stored: Component | None) -> Component:
    """The user's class for a model file's network. Of the file, it takes only plain values."""
    only = next(iter(REGISTERED.values())) if len(REGISTERED) == 1 else None
    if (named := REGISTERED.get(stored.name if stored else "", only)) is None:
        flag = (
            stored.class_path if stored and "__main__" not in stored.class_path else "MODULE.CLASS"
        )
        raise OpenSetError(
            "this model has a network of your own. If you trust its code, name it with "
            f"--network {flag}, or in Python with load(path, backbone=module)"
        )
    is_made = hasattr(named.given, "state_dict") and not isinstance(named.given, type)
    if named.init_args or named.dict_kwargs or is_made or not stored:
        return named
    arguments = {**stored.init_args, **stored.dict_kwargs}
    if f"'{CLASS_PATH}'" in repr(arguments):
        raise OpenSetError(
            "the arguments of this model's network name further classes, and a model file imports "
            "nothing; pass the config that it was trained with, as --network CONFIG.yaml"
        )
    # As `dict_kwargs` they go straight to the class. jsonargparse would import a name among them.
    return Component(named.class_path, dict_kwargs=arguments, given=named.given)
