"""Divides an opened classifier into an encoder, which a model file can rebuild, and its layer."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from openset.backbones.encoders import ImageEncoder, as_images
from openset.backbones.families import find_architecture, load_weights
from openset.backbones.last_layer import LAST_LAYER, UpToLayer, find_last_layer, gives, outputs_of
from openset.backbones.weights import Layer, last_layer_among, layers_among
from openset.config.merging import make_config
from openset.config.schema import CUSTOM_BACKBONE, Config
from openset.data.images.preprocessing import Preprocessing
from openset.errors import OpenSetError
from openset.runtime.messages import listing
from openset.wrapping.opening import Opened
from openset.wrapping.preprocessing import Transform, preprocessing_of

_PROBES = 4


def preprocessing_for(opened: Opened, transform: Transform, usual_side: int) -> Preprocessing:
    """A network of grey pictures may have a transform that passes colour too."""
    steps = preprocessing_of(transform, usual_side, grey=False)
    if opened.module is None or not (failure := _failure(opened.module, steps)):
        return steps
    if len(steps.mean) > 1 and not _failure(opened.module, replace(steps, mean=(0.0,), std=(1.0,))):
        return preprocessing_of(transform, usual_side, grey=True)
    raise OpenSetError(f"the classifier fails on {steps.size} x {steps.size} images: {failure}")


@torch.no_grad()
def divide(
    opened: Opened, config: Config, steps: Preprocessing
) -> tuple[Config, ImageEncoder, Layer]:
    """The config gets what it takes to build that encoder again."""
    module, state, is_own = opened.module, opened.state, config.backbone == CUSTOM_BACKBONE
    if is_own and module is not None and state is not None:
        load_weights(module, state, opened.title, None)
    layer: Layer | None
    if module is not None and (is_own or state is None):
        name, layer = find_last_layer(module, _inputs(steps))
        arguments: dict[str, Any] = {"backbone_args": {LAST_LAYER: name}}
        config, backbone = make_config(config, arguments), UpToLayer(deepcopy(module), name)
        if not is_own:
            rebuilt = find_architecture(config).build(steps.size, download=False)
            rebuilt.load_state_dict(backbone.state_dict())
        encoder = (
            ImageEncoder(backbone, steps).suit_own_network()
            if is_own
            else ImageEncoder(rebuilt, steps)
        )
    else:
        assert state is not None
        architecture = find_architecture(config)
        encoder = ImageEncoder(architecture.build(steps.size, download=False), steps)
        others = load_weights(encoder.backbone, state, opened.title, architecture)
        if (layer := last_layer_among(others, encoder.count_features())) is None:
            raise _no_single_layer(opened.title, layers_among(others))

    images = as_images(encoder.made_up_values(_PROBES))
    if module is not None and not gives(
        layer(encoder.eval()(images)), outputs_of(module, _inputs(steps))
    ):
        raise OpenSetError(
            f"{opened.title} gives other answers than {config.backbone} with its weights"
        )
    if len(layer.weight) == 1:  # a single logit, for the second of two classes
        layer = Layer(*(torch.cat([0 * part, part]) for part in layer))
    return config, encoder, layer


def _inputs(steps: Preprocessing) -> Tensor:
    """What a backbone gets of the encoder's made-up pictures."""
    encoder = ImageEncoder(nn.Identity(), steps)
    return encoder.normalised(as_images(encoder.made_up_values(_PROBES))).contiguous()


@torch.no_grad()
def _failure(module: nn.Module, steps: Preprocessing) -> str:
    try:
        module(_inputs(steps))
    except (RuntimeError, AssertionError, ValueError, TypeError) as error:
        return str(error) or type(error).__name__
    return ""


def _no_single_layer(title: str, layers: list[str]) -> OpenSetError:
    if not layers:
        return OpenSetError(f"{title} has no last layer, only a backbone; use `train --weights`")
    return OpenSetError(
        f"{title} does not end in one linear layer on that backbone, but has {listing(layers, 5)}. "
        "Name its class with --network MODULE.CLASS, in place of --backbone"
    )
