"""Opens a classifier from the hub, a folder, a file or a module, with all that it records."""

import json
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import hf_hub_download
from torch import nn

from openset.backbones.encoders import module_of
from openset.backbones.families import downloading
from openset.backbones.transformers_models import PREFIX, shape_of, transformers_library
from openset.backbones.weights import State, read_weights
from openset.config.components import Component
from openset.config.schema import CUSTOM_BACKBONE, Config
from openset.errors import OpenSetError
from openset.runtime.files import PATH_TYPES
from openset.wrapping.class_names import imagenet_names, names_in

_CONFIG = "config.json"
_FILE_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".tar")


@dataclass
class Opened:
    """It has a module that answers, or weights for the backbone that the settings name, or both."""

    title: str
    settings: dict[str, Any]
    module: nn.Module | None = None
    state: State | None = None
    names: list[str] | None = None
    transform: Callable[[Any], Any] | None = None


def open_classifier(classifier: Any, config: Config) -> Opened:
    is_named = "backbone" in config.model_fields_set
    if isinstance(classifier, nn.Module):
        return _from_module(deepcopy(classifier).cpu().float().eval(), config, is_named=is_named)
    if not isinstance(classifier, PATH_TYPES):
        raise OpenSetError(
            f"a classifier is a name, a path or a module, not {type(classifier).__name__}"
        )
    path = Path(classifier)
    if path.is_file() or path.suffix in _FILE_SUFFIXES:
        return _from_file(path, config, is_named=is_named)
    if is_named:
        raise OpenSetError(
            f"{classifier} names its own network; leave out --backbone and --network"
        )
    if path.is_dir() and not (path / _CONFIG).is_file():
        raise OpenSetError(f"{path} has no {_CONFIG}; name its file of weights, with --backbone")
    advice = "CLASSIFIER is a Hugging Face name or folder, or a file of weights."
    with downloading(str(classifier), advice):
        file = path / _CONFIG if path.is_dir() else Path(hf_hub_download(str(classifier), _CONFIG))
        card = json.loads(file.read_bytes())
        if "architecture" in card:
            return _from_timm(f"{'local-dir' if path.is_dir() else 'hf-hub'}:{classifier}", card)
        return _from_transformers(str(classifier))


def _from_module(module: Any, config: Config, *, is_named: bool) -> Opened:
    title, names = type(module).__name__, names_in(vars(module))
    if is_named and not config.network:
        return Opened(title, {}, module, dict(module.state_dict()), names)
    if type(module).__module__.startswith("transformers.models."):
        return _of_transformers(title, module)
    network = config.network or Component.of(module).class_path
    return Opened(title, {"backbone": CUSTOM_BACKBONE, "network": network}, module, names=names)


def _from_file(path: Path, config: Config, *, is_named: bool) -> Opened:
    state, content = read_weights(path)
    if not is_named:
        raise OpenSetError(
            f"{path} does not say which network it is for. Name that with --backbone, as in "
            "resnet18 or torchvision:resnet18, or name your own class with --network MODULE.CLASS"
        )
    module = module_of(config.network).eval() if config.network else None
    return Opened(str(path), {}, module, state, names_in(content))


def _from_timm(name: str, card: dict[str, Any]) -> Opened:
    from timm.data.config import resolve_model_data_config
    from timm.data.transforms_factory import create_transform

    module = timm.create_model(name, pretrained=True).eval()
    settings = {"backbone": card["architecture"], "backbone_args": card.get("model_args") or {}}
    transform: Any = create_transform(**resolve_model_data_config(module))
    names = names_in(card) or imagenet_names(module)
    return Opened(name, settings, module, dict(module.state_dict()), names, transform)


def _from_transformers(name: str) -> Opened:
    with transformers_library() as library:
        module, report = library.AutoModelForImageClassification.from_pretrained(
            name, trust_remote_code=False, output_loading_info=True
        )
        if report["missing_keys"]:  # the library has filled those with random numbers
            raise OpenSetError(f"{name} has no trained classifier, only a backbone")
        opened = _of_transformers(name, module.float().eval())
        try:
            processor = library.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        except OSError:  # it was saved without one, so the user is asked
            return opened
    opened.transform = processor
    return opened


def _of_transformers(title: str, module: Any) -> Opened:
    config = json.loads(module.config.to_json_string(use_diff=False))
    settings = {"backbone": PREFIX + config["model_type"], "backbone_args": shape_of(config)}
    return Opened(title, settings, module, names=names_in(config))
