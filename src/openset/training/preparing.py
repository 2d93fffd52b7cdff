"""Before any training: reads and splits the data, and builds an unfitted model for it."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from openset.backbones.embedding import embed_checked
from openset.backbones.encoders import Encoder, encoder_kind
from openset.config.schema import Config
from openset.data.named_sets import is_named_set
from openset.data.names import in_order
from openset.errors import OpenSetError
from openset.model.classifier import OpenSetClassifier
from openset.model.example_record import ExampleRecord
from openset.model.record import History, ModelRecord
from openset.model.refitting import keep_companions
from openset.runtime.messages import counted, log
from openset.runtime.processes import Processes
from openset.stages.stage import Task
from openset.training.classes import choose_classes, usable_classes
from openset.training.plan import Plan, make_plan


@dataclass
class Run:
    model: OpenSetClassifier
    plan: Plan


def prepare(
    data: Any,
    config: Config,
    own_backbone: nn.Module | None,
    source: OpenSetClassifier | None,
    device: torch.device,
) -> Run:
    """`source` is the model whose backbone is reused."""
    torch.manual_seed(config.seed)
    kind, processes = encoder_kind(config), Processes.current()
    trained = bool(source and source.history.backbone_trained)

    if processes.size > 1 and is_named_set(data):  # one process downloads; the others wait
        processes.run_on_first(lambda: len(kind.modality_kind.read_for_training(data, config)))
    samples = kind.modality_kind.read_for_training(data, config)
    samples, unknown_classes = choose_classes(samples, config)
    encoder = deepcopy(source.encoder) if source else kind.start(config, samples, own_backbone)
    config = config.model_copy(update=encoder.chosen_settings())
    modality, n_features = encoder.modality, encoder.to(device).count_features()

    checked = modality.check_for_training(samples, config, may_adapt=not trained)
    usable = [one.sample for one in checked]
    classes = usable_classes(samples, usable)
    embeddings = None  # before fine-tuning, they serve only to find the bursts
    if config.mode == "frozen" or (config.mode == "finetune" and not trained):
        as_frozen = config.model_copy(update={"mode": "frozen"})
        embeddings = embed_checked(encoder, usable, as_frozen, processes)

    needs_test = bool(config.known or config.hold_out) and not trained
    set_test_aside = needs_test and not modality.has_test_part(data)
    plan = make_plan(modality, checked, classes, embeddings, config, source, set_test_aside)

    history = History(unknown_classes, backbone_trained=trained or config.mode != "frozen")
    model = _unfitted_model(config, plan, encoder, n_features, history)
    if source:
        _inherit(model, source)
    log.info(
        "Training on %s of %s%s, with %s.",
        counted(len(plan.used_rows), modality.noun),
        counted(len(classes), "class"),
        " and the catch-all" if plan.catch_all else "",
        modality.title(config),
    )
    if config.mode == "frozen":
        for companion in model.companions.values():
            companion.require_trained()
    return Run(model, plan)


def _unfitted_model(
    config: Config, plan: Plan, encoder: Encoder, n_features: int, history: History
) -> OpenSetClassifier:
    if len(plan.classes) == 1 and config.threshold != "calibrated":
        raise OpenSetError("with one class every confidence is 1; use the calibrated threshold")
    classes, rows = plan.classes, plan.examples()
    task = Task(
        n_features,
        len(classes),
        plan.catch_all,
        published=config.threshold == "published",
        seed=config.seed,
        length_matters=encoder.modality.length_matters,
        zero_is_blank=encoder.modality.zero_is_blank,
        scaled=encoder.modality.scaled_features if config.standardise else (),
        trained_layer=config.mode != "frozen" and not _fits_on_field(rows),
    )
    record = ModelRecord(config=config, classes=classes, task=task, history=history, examples=rows)
    return OpenSetClassifier(record, encoder)


def _fits_on_field(examples: ExampleRecord) -> bool:
    """If so, the linear layer is solved anew, since it did not train on those examples."""
    return bool((examples.from_field & examples.cross_validated).any())


def _inherit(model: OpenSetClassifier, source: OpenSetClassifier) -> None:
    """Take over what belongs with a trained backbone."""
    if not source.history.backbone_trained:
        return
    history = model.history
    history.unknown_classes = in_order([*history.unknown_classes, *source.history.unknown_classes])
    if model.config.mode == "frozen":
        history.curves = list(source.history.curves)
        keep_companions(source, model)
    if model.classes == source.classes and not _fits_on_field(model.examples):
        model.pipeline.keep_trained_layer(source.pipeline)
