"""`learn`: adds classes and examples to a model, without its old images or training its network."""

from collections.abc import Collection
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
from openset.stages.pipeline import Verdicts
from openset.updating.changes import Changes, changes_between, parents_verdicts
from openset.updating.corrections import new_or_corrected, relabel_seen
from openset.updating.new_examples import new_examples
from openset.updating.refitting import fit_again, record_descent, unfitted_copy

_ENOUGH_HELD_OUT = 5
_SETTINGS = {"describe", "reject_rate", "seed", "device", "data_root"}


@dataclass
class Learned(Changes):
    """The new model, and how it and the old one fare on the same examples."""

    model: OpenSetClassifier
    relabelled: int = 0  # examples that the old model had under another label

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
        data: Labelled inputs of new or known classes, as for `train`. An example that the model
            has under another label is corrected.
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
        return learn_examples(old, new_or_corrected(old, samples), settings)
    from openset.extensions.described.describing import add_described  # it imports Lightning

    new, refit = add_described(old, Path(describe), settings)
    record_descent(new, old.id, "learn --describe")
    return Learned(**vars(changes_between(old, new, refit)), model=new)


def learn_examples(
    old: OpenSetClassifier,
    checked: list[Checked],
    settings: ConfigSource = None,
    fair: Collection[str | int] | None = None,
) -> Learned:
    """`checked` is what `new_or_corrected` gave.

    `fair` names the samples that were drawn at random from the field, and says that all the others
    were picked for being hard. Only fair ones may set the threshold of an old class.
    """
    names = {one.sample.label for one in checked}
    config = make_config(old.config.model_dump(), settings)
    new = unfitted_copy(old, config, added=names, described=set(old.described) - names)
    warn_of_case_twins(new.classes)
    checked, relabelled = relabel_seen(new, checked)
    examples, verdicts = new.examples, None
    if checked:
        log.info("Learning from %s.", counted(len(checked), "new example"))
        given = [one.sample for one in checked]
        added = new_examples(new, checked, Origin.LEARNED, Role.CROSS)
        verdicts = parents_verdicts(old, new, list(compress(given, added.used)), added.embeddings)
        is_fair = torch.tensor([sample.name in (fair or ()) for sample in given])
        apart = _have_threshold(old, new)
        if fair is None:
            apart &= _are_mistakes(old, new, added.labels[added.used], verdicts)
        added.roles[apart[added.labels] & added.cross_validated & ~is_fair] = Role.FIT | Role.REPORT
        _calibrate_on_field(old, new, added, is_fair)
        examples = SeenExamples.join([examples, added])
    if new.task.catch_all and not (examples.embedded.labels == len(new.classes)).any():
        new.examples = examples  # the last negatives were corrected
        new = unfitted_copy(new, config)
    examples.require_rows_of(
        new.classes, "those labels", "use `openset edit` to rename or merge it"
    )
    refit = fit_again(new, examples)
    record_descent(new, old.id, "learn")
    changes = changes_between(old, new, refit, verdicts)
    return Learned(**vars(changes), model=new, relabelled=relabelled)


def _have_threshold(old: OpenSetClassifier, new: OpenSetClassifier) -> Tensor:
    """A mask of the classes, and last the negatives: those with enough held-out examples."""
    figures = class_figures(old)
    sizes = [figures[name]["held_out"] if name in figures else 0 for name in new.classes]
    return torch.tensor([*sizes, 0]) >= _ENOUGH_HELD_OUT


def _are_mistakes(
    old: OpenSetClassifier, new: OpenSetClassifier, labels: Tensor, verdicts: Verdicts
) -> Tensor:
    """A mask of the classes of whose given examples the old model got most wrong.

    Mistakes are a class's hardest examples and would loosen its threshold, so they are only fitted.
    """
    as_new = torch.tensor([*map(new.classes.index, old.classes), -1])
    wrong, size = as_new[verdicts.answers] != labels, len(new.classes) + 1
    return 2 * labels[wrong].bincount(minlength=size) > labels.bincount(minlength=size)


def _calibrate_on_field(
    old: OpenSetClassifier, new: OpenSetClassifier, added: SeenExamples, is_fair: Tensor
) -> None:
    """Once fair examples are enough for the rate, they replace their classes' training examples."""
    old_labels = torch.tensor([new.classes.index(name) for name in old.classes])
    rows = is_fair & added.cross_validated & torch.isin(added.labels, old_labels)
    earlier = new.examples.groups[new.examples.origins == Origin.FIELD]
    if (len(torch.cat([earlier, added.groups[rows]]).unique()) + 1) * new.config.reject_rate >= 1:
        added.origins[rows] = Origin.FIELD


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
