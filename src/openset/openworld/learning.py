"""`learn`: adds classes and examples to a model, without its old images or training its network."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from openset.classifier import OpenSetClassifier, load_classifier
from openset.data.names import CATCH_ALL, in_order, is_negative, match_classes, warn_of_case_twins
from openset.data.sample import Sample
from openset.data.splits import Origin, Role
from openset.errors import OpenSetError
from openset.example_record import ExampleRecord
from openset.files import StrPath
from openset.messages import counted, listing, log
from openset.openworld.group_folders import is_generated
from openset.openworld.learned import Learned
from openset.openworld.zeroshot.describing import add_described
from openset.refitting import fit_again, unfitted_copy
from openset.settings import ConfigSource, make_config, merge_settings
from openset.unseen import new_examples, new_pictures

_SETTINGS = {"describe", "reject_rate", "seed", "device", "data_root"}


def learn(
    model: OpenSetClassifier | StrPath,
    data: Any = None,
    config: ConfigSource = None,
    *,
    describe: StrPath | None = None,
    **options: Any,
) -> Learned:
    """Add DATA's classes and examples, or the classes in a CSV of descriptions.

    The given model is not changed.
    """
    if (data is None) == (describe is None):
        raise OpenSetError("give either DATA or --describe CLASSES.csv")
    settings = merge_settings(config, options)
    checked = make_config(settings)
    if fixed := settings.keys() - _SETTINGS:
        raise OpenSetError(f"learn cannot change {listing(sorted(fixed))}")
    old = load_classifier(model, device=checked.device)
    if describe is not None:
        return add_described(old, Path(describe), settings)
    assert data is not None
    return _add_examples(old, data, checked.data_root, settings)


def _add_examples(
    old: OpenSetClassifier, data: Any, data_root: Path, settings: ConfigSource
) -> Learned:
    samples = _named_samples(old, old.read_data(data, "train", data_root))
    pictures = new_pictures(old, samples, Role.CROSS)
    names = {picture.sample.label for picture in pictures}
    config = make_config(old.config.model_dump(), settings)
    new = unfitted_copy(old, config, added=names, described=set(old.described) - names)
    warn_of_case_twins(new.classes)
    log.info("Learning from %s.", counted(len(pictures), "new example"))

    added = new_examples(new, pictures, Origin.LEARNED, Role.CROSS)
    fit_again(new, ExampleRecord.join([new.examples, added]))
    return Learned.comparing(old, new)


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
