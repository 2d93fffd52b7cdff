"""Puts an untrained classifier together for the data."""

from copy import deepcopy

import torch
from torch import nn

from openset.classifier import OpenSetClassifier
from openset.config import Config
from openset.data.names import in_order
from openset.errors import OpenSetError
from openset.heads.linear import LinearHead
from openset.history import History
from openset.messages import counted, log
from openset.refitting import keep_trained_layer
from openset.stage import Task
from openset.training.datamodule import OpenSetDataModule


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
    plan = data.divide(samples, config, encoder, source)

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
    history = History(data.held_out, backbone_trained=inherits or config.mode != "frozen")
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
    model = OpenSetClassifier(config, plan.classes, encoder, history, task, plan.record())
    if isinstance(model.pipeline.head, LinearHead):
        model.pipeline.head.keep_linear = config.mode != "frozen"
    if model.pairs and config.mode == "frozen":
        if not (source and source.pairs and source.pairs.is_fitted):
            raise OpenSetError("pcn trains with the backbone; set mode to scratch or finetune")
        model.pairs = deepcopy(source.pairs)
    if source and inherits:
        _inherit(model, source)
    if isinstance(model.pipeline.head, LinearHead) and model.examples.from_field.any():
        model.pipeline.head.keep_linear &= not model.examples.cross_validated.any()
    return model


def _inherit(model: OpenSetClassifier, source: OpenSetClassifier) -> None:
    """Take over what belongs with a trained backbone."""
    model.history.held_out = in_order([*model.history.held_out, *source.history.held_out])
    if model.config.mode == "frozen":
        model.history.curves = list(source.history.curves)
    keep_trained_layer(source, model)
