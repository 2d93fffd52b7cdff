"""The two ways in which a command changes a model: fit it again, or calibrate it again."""

from collections.abc import Callable, Collection
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from openset.config.schema import Config
from openset.data.names import CATCH_ALL, in_order
from openset.model.classifier import OpenSetClassifier
from openset.model.seen_examples import SeenExamples
from openset.reports.summary import report_calibration
from openset.runtime.messages import counted, log
from openset.runtime.processes import ALONE, Processes
from openset.stages.examples import Examples
from openset.stages.fitting import fit_pipeline, recalibrate
from openset.stages.leave_classes_out import LeaveClassesOut, LeftOut
from openset.stages.pipeline import Pipeline
from openset.stages.thresholds import HeldOut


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
        held_out = step(pipeline, examples)
        return held_out, rounds.score(pipeline, examples, model.classes), pipeline.state_dict()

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


def unfitted_copy(
    old: OpenSetClassifier,
    config: Config,
    *,
    added: Collection[str] = (),
    described: Collection[str] | None = None,
) -> OpenSetClassifier:
    """A model on the same network and examples, with the `added` classes, for `fit_again`."""
    classes = in_order({*old.classes, *added} - {CATCH_ALL})
    described = old.described if described is None else described
    per_class = old.pipeline.task.trained_per_class
    task = replace(
        old.pipeline.task,
        n_classes=len(classes),
        catch_all=old.pipeline.task.catch_all or CATCH_ALL in added,
        published=config.threshold == "published",
        seed=config.seed,
        trained_layer=False,
        # The network has seen nothing of an added class.
        trained_per_class=min(per_class, 1) if classes != old.classes else per_class,
        described=tuple(index for index, name in enumerate(classes) if name in described),
        wrapped=old.task.wrapped_among(old.classes, classes),
    )
    history = deepcopy(old.history)
    history.unknown_classes = [name for name in history.unknown_classes if name not in classes]
    examples = old.examples.relabelled([*old.classes, CATCH_ALL], [*classes, CATCH_ALL])
    # Real images replace a class's synthetic examples.
    still_described = torch.isin(examples.labels, torch.tensor(task.described))
    examples = examples[~examples.synthetic | still_described]
    changes = {"config": config, "classes": classes, "task": task, "history": history}
    record = old.record.model_copy(update={**changes, "examples": examples})
    new = OpenSetClassifier(record, deepcopy(old.encoder))
    keep_auxiliary_networks(old, new)
    keep_post_processors(old, new)
    if task.wrapped and classes == old.classes:  # that layer has seen more than our examples
        new.pipeline.keep_trained_layer(old.pipeline)
    return new


def record_descent(new: OpenSetClassifier, parent_id: str | None, command: str) -> None:
    new.history.parent, new.history.made_by = parent_id, command


def keep_post_processors(old: OpenSetClassifier, new: OpenSetClassifier) -> None:
    for name in new.pipeline.post_processors.keys() & old.pipeline.post_processors:
        new.pipeline.post_processors[name].take_over(old.pipeline.post_processors[name])


def keep_auxiliary_networks(old: OpenSetClassifier, new: OpenSetClassifier) -> None:
    for name in new.auxiliary_networks.keys() & old.auxiliary_networks:
        new.add_module(name, deepcopy(old.auxiliary_networks[name]))
