"""Resolves a run's config, from what the user gave and what a reused model brings along."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from torch import nn

from openset.backbones.encoders import encoder_kind
from openset.choosing import auto
from openset.config.components import Component
from openset.config.merging import ConfigSource, make_config, merge_settings
from openset.config.methods import FILTERS, HEADS
from openset.config.schema import AUTO_BACKBONE, CUSTOM_BACKBONE, Config
from openset.data.images.sources import lists_only_images
from openset.data.names import in_order
from openset.data.sources import Data
from openset.data.tables.frames import ARRAY_LABEL, is_matrix_with_labels
from openset.errors import OpenSetError
from openset.model.classifier import OpenSetClassifier
from openset.planning.datasets import without_augmentation
from openset.planning.inheritance import learned_classes
from openset.runtime.messages import listing, log

_WIDTHS = "small_cnn", "small_resnet"
_FIXED_BY_SOURCE = (
    "backbone",
    "image_size",
    "box_margin",
    "pooling",
    "features",
    "standardise",
    *_WIDTHS,
)
_NOT_INHERITED = {"mode", "weights", "known", "hold_out", "exclude", "training", "augment", "cache"}


def resolve_config(
    layers: Sequence[ConfigSource],
    backbone: nn.Module | str | None,
    source: OpenSetClassifier | None,
) -> Config:
    """The config with its mode chosen, and with what a reused model brings along."""
    given = merge_settings(*layers, {"backbone": backbone} if isinstance(backbone, str) else None)
    own = given.get("custom")
    if isinstance(own, dict) and (idle := own.keys() - {*HEADS.registered, *FILTERS.registered}):
        log.warning("custom is for registered methods, so it ignores %s.", listing(sorted(idle)))
    if given.get("mode") == "auto" and (
        source or isinstance(backbone, nn.Module) or given.get("network")
    ):
        raise OpenSetError(
            "mode auto leaves classes out of training, and a network that you bring may know "
            "them already; name frozen or finetune"
        )
    if source:
        return _inherit(given, source)
    if isinstance(backbone, nn.Module):
        mode = given.get("mode") or "scratch"
        named = {"network": Component.of(backbone).class_path}  # for whoever opens the file
        return make_config(named, given, {"backbone": CUSTOM_BACKBONE, "mode": mode})
    config = make_config(given)
    if config.backbone == AUTO_BACKBONE:  # every candidate is pretrained, as the default is
        default = resolve_config([given], auto.SHORT_LIST[0], None)
        return default.model_copy(update={"backbone": AUTO_BACKBONE})
    return encoder_kind(config).with_defaults(config)


def resolve_data(data: Any, settings: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """DATA and the settings, with `label` set if and only if DATA is a table of features."""
    if isinstance(data, Iterator):  # a run reads it more than once
        data = list(data)
    data, settings = without_augmentation(data, settings)
    if is_matrix_with_labels(Data.of(data).source):
        return data, {"label": ARRAY_LABEL} | settings
    label = settings.get("label")
    if label and not settings.get("features") and lists_only_images(Data.of(data), str(label)):
        return replace(Data.of(data), label_column=str(label)), settings | {"label": None}
    return data, settings


def _inherit(given: dict[str, Any], source: OpenSetClassifier) -> Config:
    inherited = source.config.model_dump(exclude=_NOT_INHERITED | {"device", "data_root"})
    # A fixed threshold belongs to the stages that it was chosen for.
    if given.keys() & {"head", "filter", "reject_rate"}:
        del inherited["threshold"]
    # So does having no filter, which is the default under one.
    lacked_filter = source.config.threshold != "calibrated" and source.config.filter == "none"
    if given.get("threshold", "calibrated") != "calibrated" or lacked_filter:
        del inherited["filter"]
    if given.get("threshold", "calibrated") != "calibrated":
        del inherited["class_rates"]
    config = make_config(inherited, {"mode": "frozen"}, given)

    changed = [k for k in _FIXED_BY_SOURCE if getattr(config, k) != getattr(source.config, k)]
    if changed or config.weights or config.mode == "scratch":
        setting = changed[0] if changed else "weights" if config.weights else "mode scratch"
        raise OpenSetError(f"--from reuses that model's backbone as it is; leave out {setting}")
    if source.config.exclude and not config.exclude:
        log.warning(
            "That model left out what %s listed. To do so again, pass it with --exclude.",
            source.config.exclude,
        )
    if source.history.backbone_trained:
        known, learned = set(config.known or source.classes), set(learned_classes(source))
        if config.hold_out or known - learned != set(source.classes) - learned:
            raise OpenSetError(
                "that backbone was trained, so its known classes come with it; "
                "leave out known and hold_out"
            )
        config = config.model_copy(update={"known": in_order(known)})
    return config
