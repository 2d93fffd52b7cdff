"""Which of the data's classes are known, which is the catch-all, and which are left out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from openset.config.schema import Config
from openset.data.names import (
    CATCH_ALL,
    folded,
    in_order,
    is_negative,
    match_classes,
    warn_of_case_twins,
)
from openset.data.sample import Sample
from openset.data.splits import members_of
from openset.errors import OpenSetError
from openset.runtime.messages import listing, log

THIN_CLASS = 10


def class_names(samples: Sequence[Sample], config: Config) -> tuple[list[str], set[str]]:
    """The ordinary classes, and those that hold negatives."""
    names = in_order(sample.label for sample in samples)
    negatives = {name for name in names if folded(name) == CATCH_ALL}
    if config.catch_all:
        negatives |= set(find_classes([config.catch_all], names, "catch-all"))
    names = [name for name in names if name not in negatives]
    if not names:
        raise OpenSetError("the data has no class beside the catch-all")
    return names, negatives


def choose_classes(
    samples: Sequence[Sample], config: Config, learned: Sequence[str] = (), only: Sequence[str] = ()
) -> tuple[list[Sample], list[str]]:
    """The samples to train on, with negatives relabelled `CATCH_ALL`, and the classes left out.

    A reused model brings its `learned` classes along, so the data may lack those. A wrapped
    classifier knows `only` its own classes, and the samples get its spelling of them.
    """
    samples = _spelled_as(samples, only)
    names, negatives = class_names(samples, config)
    known = set(names) & set(only or names)
    if config.known:
        known = set(find_classes(config.known, in_order({*names, *negatives, *learned}), "known"))
        known &= set(names)
    elif config.hold_out:
        order = np.random.default_rng(config.seed).permutation(len(names))
        known = {names[index] for index in order[config.hold_out :]}
    if not known:
        raise OpenSetError(f"that leaves none of the {len(names)} classes to train on")
    warn_of_case_twins(in_order(known))

    unknown = [name for name in names if name not in known]
    if unknown:
        log.info("Leaving out as unknown classes: %s.", listing(unknown))
    kept = (sample for sample in samples if sample.label in known or sample.label in negatives)
    chosen = [replace(s, label=CATCH_ALL) if s.label in negatives else s for s in kept]
    return _capped(chosen, config.max_per_class), unknown


def of_same_classes(
    found: Sequence[Sample], chosen: Sequence[Sample], config: Config
) -> list[Sample]:
    """Those of the samples that are of the chosen ones' classes, labelled as those are."""
    labels = {sample.label for sample in chosen}
    found = [
        replace(s, label=CATCH_ALL) if is_negative(s.label, config.catch_all) else s for s in found
    ]
    return [sample for sample in _spelled_as(found, in_order(labels)) if sample.label in labels]


def _spelled_as(samples: Sequence[Sample], classes: Sequence[str]) -> Sequence[Sample]:
    matches = match_classes({sample.label for sample in samples}, classes) if classes else {}
    changed = {name: classes[index] for name, index in matches.items() if name != classes[index]}
    return [replace(s, label=changed[s.label]) if s.label in changed else s for s in samples]


def _capped(samples: list[Sample], most: int | None) -> list[Sample]:
    """Evenly spaced through each class, so that every run takes the same ones from the cache."""
    if most is None:
        return samples
    labels = np.unique([sample.label for sample in samples], return_inverse=True)[1]
    classes = members_of(labels)
    kept = [c[np.linspace(0, len(c) - 1, min(most, len(c))).astype(int)] for c in classes]
    return [samples[row] for row in np.sort(np.concatenate(kept))]


def usable_classes(chosen: Sequence[Sample], usable: Sequence[Sample]) -> list[str]:
    """The known classes that still have examples, after naming the lost and the thin ones."""
    sizes = Counter(sample.label for sample in usable)
    if lost := in_order({sample.label for sample in chosen} - set(sizes)):
        log.warning("Left out classes with no usable example: %s.", listing(lost))
    classes = in_order(set(sizes) - {CATCH_ALL})
    if not classes:
        raise OpenSetError("no known class has a usable example")
    if thin := [f"{name} ({sizes[name]})" for name in classes if sizes[name] < THIN_CLASS]:
        log.warning("Thin classes, which will be less reliable: %s.", listing(thin, 30))
    return classes


def find_classes(
    wanted: Sequence[str], names: Sequence[str], setting: str, holder: str = "data"
) -> list[str]:
    matches = match_classes(wanted, names)
    if missing := [name for name in wanted if name not in matches]:
        lacks, has = listing(map(repr, missing)), listing(names, 20)
        raise OpenSetError(f"{setting}: the {holder} has no class {lacks}; it has {has}")
    return [names[index] for index in matches.values()]
