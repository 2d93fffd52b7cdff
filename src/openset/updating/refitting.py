"""The two ways in which a command changes a model: fit it again, or calibrate it again."""

from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from openset.config.schema import Config
from openset.data.names import CATCH_ALL, in_order
from openset.model.classifier import OpenSetClassifier
from openset.model.seen_examples import NO_CLASS, SeenExamples
from openset.reports.summary import report_calibration
from openset.runtime.messages import counted, log
from openset.runtime.processes import ALONE, Processes
from openset.stages.class_rates import clear_class_rates, set_class_rates
from openset.stages.examples import Examples
from openset.stages.fitting import fit_pipeline, recalibrate
from openset.stages.leave_classes_out import LeaveClassesOut, LeftOut
from openset.stages.pipeline import Pipeline
from openset.stages.thresholds import HeldOut

# From a class to its new name. `CATCH_ALL` makes its examples negatives, and None drops them.
Renaming = Mapping[str, str | None]


class Refit(NamedTuple):
    """What a fit found, for comparing the model with its parent."""

    examples: Examples  # all of them, also past the limit of what the model keeps
    held_out: HeldOut
    rounds: LeaveClassesOut


def fit_again(
    model: OpenSetClassifier, examples: SeenExamples, processes: Processes = ALONE
) -> Refit:
    """Fit filter, head and threshold on the examples, which become the model's record."""
    if dropped := examples.n_dropped:
        log.warning(
            "The model had no room for the embeddings of %s, so this fit lacks those and may be "
            "weaker than the first. `openset train DATA --from MODEL` fits on all again.",
            counted(dropped, "example"),
        )
    return _refit(model, examples, fit_pipeline, processes)


def calibrate_again(model: OpenSetClassifier, examples: SeenExamples) -> Refit:
    """Move thresholds alone, to suit the field examples. Nothing was fitted on those."""
    return _refit(model, examples, recalibrate, ALONE)


def _refit(
    model: OpenSetClassifier,
    record: SeenExamples,
    step: Callable[[Pipeline, Examples], HeldOut],
    processes: Processes,
) -> Refit:
    pipeline, examples = model.pipeline.cpu().eval(), record.embedded
    rounds = LeaveClassesOut(pipeline.task, examples, model.classes)

    def fit() -> tuple[HeldOut, list[LeftOut], dict[str, Any]]:
        clear_class_rates(pipeline)
        held_out = step(pipeline, examples)
        left_out = rounds.score(pipeline, examples, model.classes)
        apply_class_rates(model, examples)
        return held_out, left_out, pipeline.state_dict()

    with torch.autocast(model.device.type, enabled=False):
        held_out, model.history.left_out, state = processes.run_on_first(fit)
        pipeline.load_state_dict(state)
    model.examples = record.capped(model.config.seed)
    if model.examples.n_dropped > record.n_dropped:
        log.warning(
            "The model has room for the embeddings of only %s. `learn` and `calibrate` will fit on "
            "those, and may lose some accuracy.",
            counted(len(model.examples.embeddings), "example"),
        )
    model.to(model.device).eval()
    report_calibration(model)
    return Refit(examples, held_out, rounds)


def apply_class_rates(model: OpenSetClassifier, examples: Examples) -> None:
    rates = model.config.class_rates
    by_label = {label: rates[name] for label, name in enumerate(model.classes) if name in rates}
    set_class_rates(model.pipeline, examples, by_label)


def unfitted_copy(
    old: OpenSetClassifier,
    config: Config,
    *,
    added: Collection[str] = (),
    described: Collection[str] | None = None,
    renaming: Renaming | None = None,
) -> OpenSetClassifier:
    """A model on the same network and examples, with the `added` classes, for `fit_again`."""
    renaming = renaming or {}
    names = [renaming.get(name, name) for name in old.classes]
    wanted = {name for name in (*names, *added) if name not in (CATCH_ALL, None) and name}
    # The same classes keep their order, and with it their labels.
    is_same = wanted == {*names} and len(wanted) == len(names)
    classes = [str(name) for name in names] if is_same else in_order(wanted)
    if described is None:
        described = wanted - {
            names[i] for i, name in enumerate(old.classes) if name not in old.described
        }
        described = {*described} - {*added}
    examples = old.examples.relabelled([*names, CATCH_ALL], [*classes, CATCH_ALL])
    labels = [label for label, name in enumerate(classes) if name in described]
    # Real images replace a class's synthetic examples.
    examples = examples[~examples.synthetic | torch.isin(examples.labels, torch.tensor(labels))]
    if None in names:
        dropped = (examples.labels == NO_CLASS) & (examples.weights > 0)
        # What the network has trained on must still never count as new.
        seen = examples[dropped & old.history.backbone_trained].without_embeddings()
        examples = SeenExamples.join([seen, examples[~dropped]])

    per_class = old.task.trained_per_class
    task = replace(
        old.task,
        n_classes=len(classes),
        catch_all=CATCH_ALL in added or bool((examples.embedded.labels == len(classes)).any()),
        published=config.threshold == "published",
        seed=config.seed,
        trained_layer=False,
        # The network has seen nothing of an added class.
        trained_per_class=min(per_class, 1) if wanted - {*names} else per_class,
        described=tuple(labels),
        wrapped=old.task.wrapped_among(names, classes),
    )
    changes = {"config": config, "classes": classes, "task": task, "examples": examples}
    record = old.record.model_copy(update={**changes, "history": deepcopy(old.history)})
    new = OpenSetClassifier(record, deepcopy(old.encoder))
    _rename_in_records(new, old.classes, renaming)
    keep_auxiliary_networks(old, new)
    keep_post_processors(old, new)
    if task.wrapped and is_same:  # that layer has seen more than our examples
        new.pipeline.keep_trained_layer(old.pipeline)
    return new


def rename_classes(model: OpenSetClassifier, renaming: Renaming) -> None:
    """In place, where every class keeps a name of its own."""
    before, model.classes = model.classes, [renaming.get(name) or name for name in model.classes]
    _rename_in_records(model, before, renaming)
    for left_out in model.history.left_out:
        left_out.name = renaming.get(left_out.name) or left_out.name


def _rename_in_records(model: OpenSetClassifier, before: list[str], renaming: Renaming) -> None:
    history, config = model.history, model.config

    def moved(values: Mapping[str, Any]) -> dict[str, Any]:
        pairs = ((renaming.get(name, name), value) for name, value in values.items())
        return {name: value for name, value in pairs if name and name != CATCH_ALL}

    history.descriptions = moved(history.descriptions)
    if not model.encoder.has_network:
        earlier = {name: history.former_names.pop(name, []) for name in renaming}
        for name, now in renaming.items():
            history.former_names.setdefault(now or name, []).extend([name, *earlier[name]])
        model.modality.former_names = history.former_names
    removed = [name for name in before if renaming.get(name, name) in (CATCH_ALL, None)]
    history.unknown_classes = [
        n for n in history.unknown_classes + removed if n not in model.classes
    ]
    if renaming:
        # A merged class takes the highest rate of its parts, since that guards a costly mistake.
        rates = moved(dict(sorted(config.class_rates.items(), key=lambda pair: pair[1])))
        known = [*moved(dict.fromkeys(config.known or ()))] or None
        model.pipeline.config = config.model_copy(update={"class_rates": rates, "known": known})


def record_descent(new: OpenSetClassifier, parent_id: str | None, command: str) -> None:
    new.history.parent, new.history.made_by = parent_id, command


def keep_post_processors(old: OpenSetClassifier, new: OpenSetClassifier) -> None:
    for name in new.pipeline.post_processors.keys() & old.pipeline.post_processors:
        new.pipeline.post_processors[name].take_over(old.pipeline.post_processors[name])


def keep_auxiliary_networks(old: OpenSetClassifier, new: OpenSetClassifier) -> None:
    for name in new.auxiliary_networks.keys() & old.auxiliary_networks:
        new.add_module(name, deepcopy(old.auxiliary_networks[name]))
