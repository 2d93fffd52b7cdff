"""Puts an untrained classifier together for the data, and checks that a run may be resumed."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import torch
from torch import nn

from openset.classifier import OpenSetClassifier
from openset.config import Config
from openset.data.names import in_order
from openset.data.splits import SPLIT_NAMES, Role
from openset.errors import OpenSetError
from openset.heads.linear import LinearHead, share_linear_layer
from openset.messages import counted, listing, log
from openset.stage import Task
from openset.training.datamodule import OpenSetDataModule

# How a run uses the machine may change when it is resumed; what it computes may not.
_MAY_CHANGE = ("workers", "memory_mb", "logger", "devices", "nodes", "cache")
# A model with rows of this split solved its linear layer on rows that it also calibrates on.
_REFITTED = {SPLIT_NAMES[Role.CROSS]}


def assemble(
    data: OpenSetDataModule,
    config: Config,
    backbone: nn.Module | None,
    source: OpenSetClassifier | None,
    device: torch.device,
) -> OpenSetClassifier:
    torch.manual_seed(config.seed)
    samples, encoder = data.read(config, backbone, deepcopy(source.encoder) if source else None)
    n_features = encoder.to(device).count_features()
    plan = data.divide(samples, config, encoder, source.history if source else None)

    n_classes = len(plan.classes)
    if n_classes == 1 and config.threshold != "calibrated":
        raise OpenSetError("with one class every confidence is 1; use the calibrated threshold")
    log.info(
        "Training %s on %s of %s%s.",
        config.head if config.label else f"{config.backbone} ({config.mode})",
        counted(int((plan.roles > 0).sum()), "row" if config.label else "image"),
        counted(n_classes, "class"),
        " and the catch-all" if plan.catch_all else "",
    )

    inherits = source is not None and source.history.backbone_trained
    history = plan.history(data.held_out, backbone_trained=inherits or config.mode != "frozen")
    task = Task(
        n_features,
        n_classes,
        plan.catch_all,
        config.threshold == "published",
        config.seed,
        bool(config.label),
    )
    if not config.label:
        config = config.model_copy(update={"image_size": encoder.preprocessing.size})
    model = OpenSetClassifier(config, plan.classes, encoder, history, task)
    if isinstance(model.pipeline.head, LinearHead):
        model.pipeline.head.keep_linear = config.mode != "frozen"
    if model.pairs and config.mode == "frozen":
        if not (source and source.pairs and source.pairs.is_fitted):
            raise OpenSetError("pcn trains with the backbone; set mode to scratch or finetune")
        model.pairs = deepcopy(source.pairs)
    if source and inherits:
        _inherit(model, source)
    return model


def check_resumable(model: OpenSetClassifier, saved: Mapping[str, Any]) -> None:
    before, now = _flat(saved["config"]), _flat(model.record()["config"])
    changed = [k for k in now if before.get(k) != now[k] and k.split(".")[-1] not in _MAY_CHANGE]
    if changed:
        was = listing(f"{key} = {before.get(key)}" for key in changed)
        raise OpenSetError(f"cannot resume with other settings; the run had {was}")
    splits = [
        {name: hashes.tolist() for name, hashes in found.items()}
        for found in (saved["history"]["splits"], model.history.splits)
    ]
    if splits[0] != splits[1] or saved["classes"] != model.classes:
        raise OpenSetError("cannot resume: the data has changed since the run began")


def _inherit(model: OpenSetClassifier, source: OpenSetClassifier) -> None:
    """Take over what belongs with a trained backbone."""
    for name, hashes in source.history.splits.items():
        model.history.record(name, hashes.tolist())
    model.history.held_out = in_order([*model.history.held_out, *source.history.held_out])
    if model.config.mode == "frozen":
        model.history.curves = list(source.history.curves)

    same_outputs = (
        model.classes == source.classes
        and model.pipeline.task.catch_all == source.pipeline.task.catch_all
    )
    if same_outputs and not source.history.splits.keys() & _REFITTED:
        share_linear_layer(source.pipeline.head, model.pipeline.head)


def _flat(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= (
            _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat
