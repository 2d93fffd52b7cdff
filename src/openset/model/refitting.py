"""The two ways in which a command changes a model: fit it again, or calibrate it again."""

from collections.abc import Collection
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch

from openset.config.schema import Config
from openset.data.names import CATCH_ALL, in_order
from openset.model.classifier import OpenSetClassifier
from openset.model.example_record import ExampleRecord
from openset.model.summary import report_calibration
from openset.runtime.processes import ALONE, Processes
from openset.stages.fitting import fit_pipeline, recalibrate
from openset.stages.leaving_out import LeftOut, leave_classes_out


def fit_again(
    model: OpenSetClassifier, examples: ExampleRecord, processes: Processes = ALONE
) -> None:
    """Fit filter, head and threshold on the examples, which become the model's record."""

    def fit() -> tuple[dict[str, Any], list[LeftOut]]:
        fit_pipeline(model.pipeline, examples.embedded)
        left_out = leave_classes_out(model.pipeline, examples.embedded, model.classes)
        return model.pipeline.state_dict(), left_out

    model.pipeline.cpu().eval()
    with torch.autocast(model.device.type, enabled=False):
        state, model.history.left_out = processes.run_on_first(fit)
        model.pipeline.load_state_dict(state)
    _adopt(model, examples)


def calibrate_again(model: OpenSetClassifier, examples: ExampleRecord) -> None:
    """Move the threshold alone, to suit the field examples. Nothing was fitted on those."""
    recalibrate(model.pipeline.cpu(), examples[examples.from_field].embedded)
    _adopt(model, examples)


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
    keep_companions(old, new)
    for name in new.pipeline.revisers.keys() & old.pipeline.revisers:
        new.pipeline.revisers[name].take_over(old.pipeline.revisers[name])
    return new


def record_descent(new: OpenSetClassifier, parent_id: str | None, command: str) -> None:
    new.history.parent, new.history.made_by = parent_id, command


def keep_companions(old: OpenSetClassifier, new: OpenSetClassifier) -> None:
    for name in new.companions.keys() & old.companions:
        new.add_module(name, deepcopy(old.companions[name]))


def _adopt(model: OpenSetClassifier, examples: ExampleRecord) -> None:
    model.examples = examples.capped(model.config.seed)
    model.to(model.device).eval()
    report_calibration(model)
