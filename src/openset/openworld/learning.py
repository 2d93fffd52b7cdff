"""`learn`: adds classes and examples to a model, without its old images or training its network."""

from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from openset.classifier import OpenSetClassifier, load_classifier
from openset.data.names import CATCH_ALL, in_order, is_negative, match_classes, warn_of_case_twins
from openset.data.sample import Sample
from openset.data.sources import read_samples
from openset.data.splits import SPLIT_NAMES, Role
from openset.errors import OpenSetError
from openset.examples import Examples
from openset.files import StrPath
from openset.fitting import fit_pipeline
from openset.messages import counted, listing, log
from openset.openworld.group_folders import is_generated
from openset.settings import make_config
from openset.summary import ClassFigures, class_figures
from openset.unseen import as_examples, new_pictures


@dataclass
class Learned:
    """The new model, and each class's held-out figures in the old one and in it."""

    model: OpenSetClassifier
    before: dict[str, ClassFigures]
    after: dict[str, ClassFigures]


def learn(
    model: OpenSetClassifier | StrPath,
    data: StrPath,
    *,
    reject_rate: float | None = None,
    seed: int | None = None,
    device: str = "auto",
    data_root: StrPath = "data",
) -> Learned:
    """Add DATA's classes, or more examples of existing ones. The given model is not changed."""
    old = load_classifier(model, device=device)
    pictures = new_pictures(old, _named_samples(old, read_samples(data, "train", Path(data_root))))
    names = [picture.sample.label for picture in pictures]
    new = widened(old, names, reject_rate=reject_rate, seed=seed)
    log.info("Learning from %s.", counted(len(names), "new example"))

    labels = labels_in(new, names)
    added = as_examples(old, pictures, labels, Role.CROSS)
    new.history.record(
        SPLIT_NAMES[Role.CROSS], (d for picture in pictures for d in picture.digests)
    )
    return refit(old, new, Examples.join([stored_for(new, old), added]))


def widened(
    old: OpenSetClassifier, names: Sequence[str], **settings: float | None
) -> OpenSetClassifier:
    """An unfitted model on the same network, with room for examples of these class names."""
    sizes = Counter(dict(zip([*old.classes, CATCH_ALL], old.history.class_sizes, strict=False)))
    sizes.update(names)
    classes = in_order(set(sizes) - {CATCH_ALL})
    warn_of_case_twins(classes)
    history = deepcopy(old.history)
    history.class_sizes = [sizes[name] for name in [*classes, CATCH_ALL] if name in sizes]
    history.held_out = [name for name in history.held_out if name not in classes]
    config = make_config(
        old.config.model_dump(), {k: v for k, v in settings.items() if v is not None}
    )
    task = replace(
        old.pipeline.task, n_classes=len(classes), catch_all=CATCH_ALL in sizes, seed=config.seed
    )
    new = OpenSetClassifier(config, classes, deepcopy(old.encoder), history, task)
    new.pairs = deepcopy(old.pairs)
    return new


def labels_in(model: OpenSetClassifier, names: Sequence[str]) -> torch.Tensor:
    number = {name: index for index, name in enumerate([*model.classes, CATCH_ALL])}
    return torch.tensor([number[name] for name in names], dtype=torch.long)


def stored_for(new: OpenSetClassifier, old: OpenSetClassifier) -> Examples:
    """The old model's examples under the new one's labels."""
    return replace(old.stored, labels=labels_in(new, [*old.classes, CATCH_ALL])[old.stored.labels])


def refit(old: OpenSetClassifier, new: OpenSetClassifier, examples: Examples) -> Learned:
    fit_pipeline(new.pipeline, examples)
    new.examples = examples.sample_to_store(new.config.seed)
    new.to(old.device).eval().report_calibration()
    return Learned(new, class_figures(old), class_figures(new))


def _named_samples(model: OpenSetClassifier, samples: list[Sample]) -> list[Sample]:
    """The samples of folders that the user has named, in the model's spelling of each name."""
    names = in_order(sample.label for sample in samples)
    unnamed = [name for name in names if is_generated(name) and name not in model.classes]
    if unnamed == names:
        raise OpenSetError("every folder still has its generated name; rename those to be learned")
    if unnamed:
        log.warning("Skipped folders that still have their generated names: %s.", listing(unnamed))
    matches = match_classes(names, model.classes, distinct=model.history.held_out)
    spelling = {name: model.classes[index] for name, index in matches.items()}
    spelling |= {name: CATCH_ALL for name in names if is_negative(name, model.config.catch_all)}
    skipped = set(unnamed)
    return [
        replace(s, label=spelling.get(s.label, s.label)) for s in samples if s.label not in skipped
    ]
