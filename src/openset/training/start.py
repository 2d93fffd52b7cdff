"""What a run starts from: the settled config and the backbone."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import Any

import numpy as np
from torch import nn

from openset.backbones import Encoder, choose_mode, find_architecture, starting_network
from openset.classifier import OpenSetClassifier
from openset.config import CUSTOM_BACKBONE, Config
from openset.data.images import open_image
from openset.data.preprocessing import Preprocessing
from openset.data.sample import Sample
from openset.errors import OpenSetError, UnreadableInputError
from openset.messages import log
from openset.settings import ConfigSource, make_config, merge_settings

_SMALL_SIZES = (16, 64)
_SIZE_PROBES = 20
_IMAGENET = Preprocessing(224, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_FIXED_BY_SOURCE = ("backbone", "image_size", "pooling", "small_cnn", "features", "standardise")
_NOT_INHERITED = {"mode", "weights", "known", "hold_out", "training", "augment", "cache"}


def settle_config(
    layers: Sequence[ConfigSource], backbone: nn.Module | None, source: OpenSetClassifier | None
) -> Config:
    """The config with its mode chosen, and with what a reused model brings along."""
    given = merge_settings(*layers)
    if source:
        return _inherit(given, source)
    if backbone is not None:
        given = {**given, "backbone": CUSTOM_BACKBONE, "mode": given.get("mode") or "scratch"}
        return make_config(given)
    config = make_config(given)
    if config.label:
        return config
    mode = choose_mode(find_architecture(config))
    pooling = config.pooling or ("average" if mode == "scratch" else "centre")
    return config.model_copy(update={"mode": mode, "pooling": pooling})


def starting_encoder(
    config: Config, samples: Sequence[Sample], backbone: nn.Module | None
) -> Encoder:
    """Networks without a size of their own get that of the images, within a CPU's means."""
    architecture = find_architecture(config) if backbone is None else None
    published = architecture.published_preprocessing() if architecture else None
    size = config.image_size or (published.size if published else _small_size(samples))
    if architecture is None:
        assert backbone is not None
        return Encoder(backbone, replace(_IMAGENET, size=size))
    preprocessing = replace(published, size=size) if published else Preprocessing(size)
    return Encoder(starting_network(architecture, size), preprocessing)


def _inherit(given: dict[str, Any], source: OpenSetClassifier) -> Config:
    inherited = source.config.model_dump(exclude=_NOT_INHERITED | {"device", "data_root"})
    # A fixed threshold belongs to the stages that it was chosen for.
    if given.keys() & {"head", "filter", "reject_rate"}:
        del inherited["threshold"]
    if given.get("threshold", "calibrated") != "calibrated":
        del inherited["filter"]
    config = make_config(inherited, {"mode": "frozen"}, given)

    changed = [
        key for key in _FIXED_BY_SOURCE if getattr(config, key) != getattr(source.config, key)
    ]
    if changed or config.weights or config.mode == "scratch":
        setting = changed[0] if changed else "weights" if config.weights else "mode scratch"
        raise OpenSetError(f"--from reuses that model's backbone as it is; leave out {setting}")
    if source.described:
        log.warning(
            "The described classes do not come along; add them again with `learn --describe`."
        )
    if source.history.backbone_trained:
        real = [name for name in source.classes if name not in source.described]
        if config.hold_out or set(config.known or real) != set(real):
            raise OpenSetError(
                "that backbone was trained, so its known classes come with it; "
                "leave out known and hold_out"
            )
        config = config.model_copy(update={"known": real})
    return config


def _small_size(samples: Sequence[Sample]) -> int:
    smallest, largest = _SMALL_SIZES
    sides = []
    for sample in samples[:: max(1, len(samples) // _SIZE_PROBES)]:
        try:
            with open_image(sample.source) as image:
                picture = image.decode(largest).picture
        except UnreadableInputError:
            continue  # the survey names it
        sides.append(max(picture.shape[:2] if isinstance(picture, np.ndarray) else picture.size))
    return max(smallest, min(largest, int(median(sides or [largest]))))
