"""`learn`: adds classes and examples to a model, without its old images or training its network."""

from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from openset.config.merging import ConfigSource, make_config, merge_settings
from openset.data.labels import without_copy_marks
from openset.data.names import CATCH_ALL, in_order, is_negative, match_classes, warn_of_case_twins
from openset.data.sample import Checked, Sample
from openset.data.splits import Origin, Role
from openset.errors import OpenSetError
from openset.measuring.held_out import class_figures
from openset.measuring.labelled import read_data
from openset.model.classifier import OpenSetClassifier, load_classifier
from openset.model.seen_examples import SeenExamples
from openset.openworld.cluster_folders import is_generated
from openset.runtime.files import StrPath
from openset.runtime.messages import counted, listing, log
from openset.updating.changes import Changes, changes_between, parents_verdicts
from openset.updating.new_examples import new_examples, new_samples
from openset.updating.refitting import fit_again, record_descent, unfitted_copy

_ENOUGH_HELD_OUT = 5
_SETTINGS = {"describe", "reject_rate", "seed", "device", "data_root"}


@dataclass
class Learned(Changes):
    """The new model, and how it and the old one fare on the same examples."""

    model: OpenSetClassifier

    def __repr__(self) -> str:
        added = [name for name in self.after if name not in self.before]
        classes = f"added {listing(added)}" if added else "added no class"
        return f"<Learned: {classes}; the new model {self.model.id} is in .model>"


def learn(
    model: OpenSetClassifier | StrPath,
    data: Any = None,
    config: ConfigSource = None,
    *,
    describe: StrPath | None = None,
    **options: Any,
) -> Learned:
    """Add classes or examples to a model, without its old images and without training its network.

    Args:
        model: A model, or its `.ckpt` file. It is not changed.
        data: Labelled inputs of new or known classes, as for `train`.
        describe: In place of `data`, a CSV file with the names or descriptions of new classes.
        config, **options: As for `train`, but only the keys `describe`, `reject_rate`, `seed`,
            `device` and `data_root`.

    Returns:
        The new `model`, and each class's figures `before` and `after`.

    Example:
        >>> openset.learn("model.ckpt", "clusters/").model.save("model-2.ckpt")
    """
    if (data is None) == (describe is None):
        raise OpenSetError("give either DATA or --describe CLASSES.csv")
    settings = merge_settings(config, options)
    checked = make_config(settings)
    if fixed := settings.keys() - _SETTINGS:
        raise OpenSetError(f"learn cannot change {listing(sorted(fixed))}")
    old = load_classifier(model, device=checked.device)
    if describe is None:
        samples = _named_samples(old, read_data(old, data, "train", checked.data_root))
        return learn_examples(old, new_samples(old, samples, Role.CROSS), settings)
    from openset.extensions.described.describing import add_described  # it imports Lightning

    new, refit = add_described(old, Path(describe), settings)
    record_descent(new, old.id, "learn --describe")
    return Learned(**vars(changes_between(old, new, refit)), model=new)


def learn_examples(
    old: OpenSetClassifier, checked: list[Checked], settings: ConfigSource = None
) -> Learned:
    """`checked` is what `new_samples` gave."""
    names = {one.sample.label for one in checked}
    config = make_config(old.config.model_dump(), settings)
    new = unfitted_copy(old, config, added=names, described=set(old.described) - names)
    warn_of_case_twins(new.classes)
    log.info("Learning from %s.", counted(len(checked), "new example"))

    given = [one.sample for one in checked]
    added = new_examples(new, checked, Origin.LEARNED, Role.CROSS)
    verdicts = parents_verdicts(old, new, list(compress(given, added.used)), added.embeddings)
    rejects = _are_rejects(old, new, added.labels[added.used], verdicts.rejected_by > 0)
    added.roles[rejects[added.labels] & added.cross_validated] = Role.FIT | Role.REPORT
    refit = fit_again(new, SeenExamples.join([new.examples, added]))
    record_descent(new, old.id, "learn")
    return Learned(**vars(changes_between(old, new, refit, verdicts)), model=new)


def _are_rejects(
    old: OpenSetClassifier, new: OpenSetClassifier, labels: Tensor, rejected: Tensor
) -> Tensor:
    """A mask of the old classes whose given examples come from their rejects.

    Rejects are a class's hardest examples and would loosen its threshold, so they are only fitted.
    """
    size = len(new.classes) + 1
    are_most = 2 * labels[rejected].bincount(minlength=size) > labels.bincount(minlength=size)
    held_out = class_figures(old)
    has_enough = [
        name in held_out and held_out[name]["held_out"] >= _ENOUGH_HELD_OUT for name in new.classes
    ]
    return are_most & torch.tensor([*has_enough, False])


def _named_samples(model: OpenSetClassifier, samples: list[Sample]) -> list[Sample]:
    """The samples of folders that the user has named, in the model's spelling of each name."""
    names = in_order(sample.label for sample in samples)
    unnamed = [name for name in names if name not in model.classes]
    unnamed = [name for name in unnamed if is_generated(without_copy_marks(name))]
    if unnamed == names:
        raise OpenSetError("every folder still has its generated name; rename those to be learned")
    if unnamed:
        log.warning("Skipped folders that still have their generated names: %s.", listing(unnamed))
    matches = match_classes(names, model.classes, distinct=model.history.unknown_classes)
    spelling = {name: model.classes[index] for name, index in matches.items()}
    spelling |= {name: CATCH_ALL for name in names if is_negative(name, model.config.catch_all)}
    skipped = set(unnamed)
    named = (sample for sample in samples if sample.label not in skipped)
    return [replace(sample, label=spelling.get(sample.label, sample.label)) for sample in named]
