"""Before any training: reads and splits the data, and builds an unfitted model for it."""

from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from openset.backbones.encoders import Encoder
from openset.choosing import auto
from openset.choosing.search import ROUNDS, BackboneSearch
from openset.config.schema import AUTO_BACKBONE, CUSTOM_BACKBONE, Config
from openset.data.folders import listing_once
from openset.data.names import in_order
from openset.data.sample import Array
from openset.data.sources import Data
from openset.data.splits import Role
from openset.errors import OpenSetError
from openset.model.classifier import OpenSetClassifier
from openset.model.record import History, ModelRecord
from openset.model.seen_examples import SeenExamples
from openset.planning.classes import usable_classes
from openset.planning.inheritance import with_learned_classes
from openset.planning.plan import Plan, make_plan
from openset.planning.recipe import keeps_trained_layer, with_augmentation
from openset.planning.training_data import TrainingData
from openset.runtime.messages import counted, listing, log
from openset.runtime.processes import Processes
from openset.stages.stage import Task
from openset.updating.refitting import keep_auxiliary_networks, keep_post_processors, record_descent


@dataclass
class Run:
    model: OpenSetClassifier
    plan: Plan
    first_embeddings: Tensor | None = None  # of a pretrained backbone, before it is fine-tuned


class Planned(NamedTuple):
    """A run before it has a model."""

    config: Config  # with the backbone and the size of image decided
    plan: Plan
    encoder: Encoder
    embeddings: Tensor | None  # by the network as it starts, unless that is from scratch
    history: History


def prepare(
    data: Any,
    config: Config,
    own_backbone: nn.Module | None,
    source: OpenSetClassifier | None,
    device: torch.device,
) -> Run:
    """`source` is the model whose backbone is reused."""
    return run_of(plan_run(data, config, own_backbone, source, device), source)


def run_of(planned: Planned, source: OpenSetClassifier | None = None) -> Run:
    config, plan, encoder, embeddings, history = planned
    model = unfitted_model(config, plan, encoder, history, source)
    record_descent(model, source.id if source else None, "train --from" if source else "train")
    if source:
        _inherit(model, source)
    log.info(
        "Training on %s of %s%s, with %s.",
        counted(len(plan.used_rows), model.modality.noun),
        counted(len(plan.classes), "class"),
        " and the catch-all" if plan.catch_all else "",
        model.title,
    )
    if config.mode == "frozen":
        for network in model.auxiliary_networks.values():
            network.require_trained()
        if idle := [f"training.{key}" for key in config.training.own_parts]:
            log.warning("A frozen backbone does not train, so it has no use for %s.", listing(idle))
    return Run(model, plan, embeddings)


def plan_run(
    data: Any,
    config: Config,
    own_backbone: nn.Module | None,
    source: OpenSetClassifier | None,
    device: torch.device,
    set_aside: Collection[int] | None = None,
) -> Planned:
    """`set_aside` has the hashes of the examples for `evaluate`, if they are chosen already."""
    if config.mode == "auto":
        raise OpenSetError("only `train` can choose a mode; name frozen, finetune or scratch")
    torch.manual_seed(config.seed)
    processes = Processes.current()
    if is_auto := config.backbone == AUTO_BACKBONE:
        config = config.model_copy(update={"backbone": auto.SHORT_LIST[0]})

    # The candidates share their images, so fine-tuning must not make those smaller.
    starting = config.model_copy(update={"mode": "frozen"}) if is_auto else config
    with listing_once():
        loaded = TrainingData(data, starting, device, own_backbone, source, processes)
        encoder, modality = loaded.encoder, loaded.encoder.modality
        trained, unknown_classes = loaded.backbone_trained, loaded.unknown_classes
        needs_test = bool(config.known or config.hold_out) and not trained
        set_test_aside = needs_test and not modality.has_test_part(data)
    config = config.model_copy(update=loaded.chosen_settings)

    is_brought = bool(config.weights) or config.backbone == CUSTOM_BACKBONE
    is_brought &= config.mode != "scratch" and source is None
    was_apart = bool(source and source.history.calibrated_apart)
    if was_apart and config.mode != "frozen":
        loaded.add_unseen("that model's network has trained on DATA")
    elif Data.of(data).unseen is not None and not is_brought:
        raise OpenSetError("--unseen is for a trained network that you bring, as with --weights")
    checked, embeddings = loaded.check_and_embed(is_brought=is_brought)
    if (unseen := loaded.unseen_among(checked)) is not None:
        trained, set_test_aside = True, False
    classes = usable_classes(loaded.samples, [one.sample for one in checked])
    if source:
        classes = with_learned_classes(source, classes, unknown_classes, config)
    # Before fine-tuning, they start the last layer and, unless the network knows them, find bursts.
    hints = None if config.mode == "finetune" and trained else embeddings

    aside: bool | Array = set_test_aside
    if set_aside is not None:
        aside = np.array([one.digests[0] in set_aside for one in checked])
    plan = make_plan(modality, checked, classes, hints, config, source, aside, unseen)
    if is_auto:
        all_known = config.model_copy(update={"hold_out": 0})  # those classes are out already
        search = backbone_search(encoder, plan, embeddings, all_known)
        name = auto.choose_backbone(search, frozen=config.mode == "frozen")
        if name != config.backbone:
            config = config.model_copy(update={"backbone": name})
            encoder, embeddings = search.embed_all(name, checked)
            aside = plan.roles == Role.SET_ASIDE  # the choice has not seen these, so they stay
            plan = make_plan(modality, checked, classes, embeddings, config, source, aside)

    history = History(unknown_classes, backbone_trained=trained or config.mode != "frozen")
    history.backbone_chosen = is_auto or bool(source and source.history.backbone_chosen)
    history.mode_chosen = bool(source and source.history.mode_chosen)
    history.former_names = deepcopy(source.history.former_names) if source else {}
    history.calibrated_apart = was_apart or unseen is not None
    history.excluded = loaded.excluded_hashes()
    history.excluded += source.history.excluded if source else []
    return Planned(config, plan, encoder, embeddings, history)


def backbone_search(
    encoder: Encoder,
    plan: Plan,
    embeddings: Tensor | None,
    config: Config,
    rounds: int | Sequence[Array] = ROUNDS,
) -> BackboneSearch:
    """On the known examples, without those that are set aside."""
    assert embeddings is not None, "only pretrained backbones are compared"
    rows = np.intersect1d(plan.used_rows, np.flatnonzero(plan.labels < len(plan.classes)))
    columns = (
        [plan.samples[r] for r in rows],
        embeddings[rows],
        plan.labels[rows],
        plan.groups[rows],
    )
    return BackboneSearch(encoder, *columns, config, rounds)


def unfitted_model(
    config: Config,
    plan: Plan,
    encoder: Encoder,
    history: History,
    source: OpenSetClassifier | None,
    wrapped: tuple[int, ...] = (),
) -> OpenSetClassifier:
    """`wrapped` is as in `Task`."""
    if len(plan.classes) == 1 and config.threshold != "calibrated":
        raise OpenSetError("with one class every confidence is 1; use the calibrated threshold")
    classes, rows = plan.classes, plan.examples()
    if idle := [name for name in config.class_rates if name not in classes]:
        log.warning("class_rates: the model has no class %s.", listing(idle))
    per_class = source.pipeline.task.trained_per_class if source else int(history.backbone_trained)
    if source and config.mode == "frozen":
        wrapped = source.task.wrapped_among(source.classes, classes)
    if config.mode != "frozen":
        config = with_augmentation(config, plan)
        if config.mode == "scratch" and config.augment.flip:
            # A second view costs little beside the training, and evens out the network's errors.
            encoder.average_with_mirror_image()
        # Pretraining, and not these examples, decides what a fine-tuned network answers to.
        per_class = plan.trained_per_class if config.mode == "scratch" else max(per_class, 1)
    task = Task(
        encoder.count_features(),
        len(classes),
        plan.catch_all,
        published=config.threshold == "published",
        seed=config.seed,
        length_matters=encoder.modality.length_matters,
        trained_per_class=per_class,
        described=plan.described,
        wrapped=wrapped,
        trained_layer=keeps_trained_layer(config, plan) and not _fits_on_field(rows),
        **encoder.task_fields(config),
    )
    record = ModelRecord(config=config, classes=classes, task=task, history=history, examples=rows)
    return OpenSetClassifier(record, encoder)


def _fits_on_field(examples: SeenExamples) -> bool:
    """If so, the linear layer is solved anew, since it did not train on those examples."""
    return bool((examples.from_field & examples.cross_validated).any())


def _inherit(model: OpenSetClassifier, source: OpenSetClassifier) -> None:
    """Take over what belongs with described classes, and with a trained backbone."""
    model.history.descriptions = dict(source.history.descriptions)
    keep_post_processors(source, model)
    if not source.history.backbone_trained:
        return
    history = model.history
    history.unknown_classes = in_order([*history.unknown_classes, *source.history.unknown_classes])
    if model.config.mode != "frozen" and not model.task.trained_layer:
        return
    if model.config.mode == "frozen":
        history.curves = list(source.history.curves)
        keep_auxiliary_networks(source, model)
    if model.classes == source.classes and not _fits_on_field(model.examples):
        model.pipeline.keep_trained_layer(source.pipeline)
