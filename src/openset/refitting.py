"""The two ways in which a command changes a model: fit it again, or calibrate it again."""

from collections.abc import Collection
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch

from openset.classifier import OpenSetClassifier
from openset.config import Config
from openset.data.names import CATCH_ALL, in_order
from openset.distributed import ALONE, Team
from openset.example_record import ExampleRecord
from openset.fitting import fit_pipeline, recalibrate
from openset.heads.linear import share_linear_layer
from openset.summary import report_calibration


def fit_again(model: OpenSetClassifier, examples: ExampleRecord, team: Team = ALONE) -> None:
    """Fit filter, head and threshold on the examples, which become the model's record."""

    def fit() -> dict[str, Any]:
        fit_pipeline(model.pipeline, examples.embedded)
        return model.pipeline.state_dict()

    model.pipeline.cpu().eval()
    with torch.autocast(model.device.type, enabled=False):
        model.pipeline.load_state_dict(team.first_does(fit))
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
    task = replace(
        old.pipeline.task,
        n_classes=len(classes),
        catch_all=old.pipeline.task.catch_all or CATCH_ALL in added,
        published=config.threshold == "published",
        seed=config.seed,
        described=tuple(index for index, name in enumerate(classes) if name in described),
    )
    history = deepcopy(old.history)
    history.held_out = [name for name in history.held_out if name not in classes]
    examples = old.examples.relabelled([*old.classes, CATCH_ALL], [*classes, CATCH_ALL])
    # Real images replace a class's synthetic examples.
    examples = examples[
        ~examples.synthetic | torch.isin(examples.labels, torch.tensor(task.described))
    ]
    new = OpenSetClassifier(config, classes, deepcopy(old.encoder), history, task, examples)
    new.pairs = deepcopy(old.pairs)
    if new.pipeline.described and old.pipeline.described:
        new.pipeline.described.decoder = deepcopy(old.pipeline.described.decoder)
        new.pipeline.described.bias.copy_(old.pipeline.described.bias)
    return new


def keep_trained_layer(old: OpenSetClassifier, new: OpenSetClassifier) -> None:
    """Keep the linear layer that trained with the backbone, where the old model still has it."""
    same_outputs = (
        new.classes == old.classes and new.pipeline.task.catch_all == old.pipeline.task.catch_all
    )
    # With cross-validated rows, the layer was solved anew on rows that also calibrate.
    if same_outputs and not old.examples.cross_validated.any():
        share_linear_layer(old.pipeline.head, new.pipeline.head)


def _adopt(model: OpenSetClassifier, examples: ExampleRecord) -> None:
    model.examples = examples.capped(model.config.seed)
    model.to(model.device).eval()
    report_calibration(model)
