"""Refitting a model with more classes, from the embeddings that it stores."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

import torch

from openset.classifier import OpenSetClassifier
from openset.data.names import CATCH_ALL, in_order, warn_of_case_twins
from openset.examples import Examples
from openset.fitting import fit_pipeline
from openset.settings import ConfigSource, make_config
from openset.summary import ClassFigures, class_figures


@dataclass
class Learned:
    """The new model, and each class's held-out figures in the old one and in it."""

    model: OpenSetClassifier
    before: dict[str, ClassFigures]
    after: dict[str, ClassFigures]


def widened(
    old: OpenSetClassifier, added: Mapping[str, int], *settings: ConfigSource
) -> OpenSetClassifier:
    """An unfitted model on the same network, with this many more real examples of each class."""
    sizes = Counter(dict(zip([*old.classes, CATCH_ALL], old.history.class_sizes, strict=False)))
    sizes.update(added)
    classes = in_order(set(sizes) - {CATCH_ALL})
    warn_of_case_twins(classes)
    history = deepcopy(old.history)
    history.class_sizes = [sizes[name] for name in [*classes, CATCH_ALL] if name in sizes]
    history.held_out = [name for name in history.held_out if name not in classes]
    config = make_config(old.config.model_dump(), *settings)
    task = replace(
        old.pipeline.task,
        n_classes=len(classes),
        catch_all=CATCH_ALL in sizes,
        seed=config.seed,
        described=tuple(index for index, name in enumerate(classes) if not sizes[name]),
    )
    new = OpenSetClassifier(config, classes, deepcopy(old.encoder), history, task)
    new.pairs = deepcopy(old.pairs)
    if new.pipeline.described and old.pipeline.described:
        new.pipeline.described.decoder = deepcopy(old.pipeline.described.decoder)
        new.pipeline.described.bias.copy_(old.pipeline.described.bias)
    new.pipeline.cpu()
    return new


def labels_in(model: OpenSetClassifier, names: Sequence[str]) -> torch.Tensor:
    number = {name: index for index, name in enumerate([*model.classes, CATCH_ALL])}
    return torch.tensor([number[name] for name in names], dtype=torch.long)


def stored_for(
    new: OpenSetClassifier, old: OpenSetClassifier, without: Collection[str]
) -> Examples:
    """The old model's examples under the new one's labels, but for some classes."""
    stored = old.stored[~torch.isin(old.stored.labels, labels_in(old, list(without)))]
    return replace(stored, labels=labels_in(new, [*old.classes, CATCH_ALL])[stored.labels])


def refit(old: OpenSetClassifier, new: OpenSetClassifier, examples: Examples) -> Learned:
    fit_pipeline(new.pipeline, examples)
    new.examples = examples.sample_to_store(new.config.seed)
    new.to(old.device).eval().report_calibration()
    return Learned(new, class_figures(old), class_figures(new))
