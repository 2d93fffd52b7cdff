"""Which of the data's classes are known, which is the catch-all, and which are left out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from openset.config import Config
from openset.data.names import CATCH_ALL, folded, in_order, match_classes, warn_of_case_twins
from openset.data.sample import Sample
from openset.errors import OpenSetError
from openset.messages import listing, log

_THIN_CLASS = 10


def choose_classes(samples: Sequence[Sample], config: Config) -> tuple[list[Sample], list[str]]:
    """The samples to train on, with negatives relabelled `CATCH_ALL`, and the classes left out."""
    names = in_order(sample.label for sample in samples)
    negatives = {name for name in names if folded(name) == CATCH_ALL}
    if config.catch_all:
        negatives |= set(_find([config.catch_all], names, "catch-all"))
    names = [name for name in names if name not in negatives]
    if not names:
        raise OpenSetError("the data has no class beside the catch-all")

    known = set(names)
    if config.known:
        known = set(_find(config.known, [*names, *negatives], "known")) - negatives
    elif config.hold_out:
        order = np.random.default_rng(config.seed).permutation(len(names))
        known = {names[index] for index in order[config.hold_out :]}
    if not known:
        raise OpenSetError(f"that leaves none of the {len(names)} classes to train on")
    warn_of_case_twins(in_order(known))

    held_out = [name for name in names if name not in known]
    if held_out:
        log.info("Holding out %s.", listing(held_out))
    chosen = [
        replace(sample, label=CATCH_ALL) if sample.label in negatives else sample
        for sample in samples
        if sample.label in known or sample.label in negatives
    ]
    return chosen, held_out


def usable_classes(chosen: Sequence[Sample], usable: Sequence[Sample]) -> list[str]:
    """The known classes that still have examples, after naming the lost and the thin ones."""
    sizes = Counter(sample.label for sample in usable)
    if lost := in_order({sample.label for sample in chosen} - set(sizes)):
        log.warning("Left out classes with no usable example: %s.", listing(lost))
    classes = in_order(set(sizes) - {CATCH_ALL})
    if not classes:
        raise OpenSetError("no known class has a usable example")
    if thin := [f"{name} ({sizes[name]})" for name in classes if sizes[name] < _THIN_CLASS]:
        log.warning("Thin classes, which will be less reliable: %s.", listing(thin, 30))
    return classes


def _find(wanted: Sequence[str], names: Sequence[str], setting: str) -> list[str]:
    matches = match_classes(wanted, names)
    if missing := [name for name in wanted if name not in matches]:
        raise OpenSetError(
            f"{setting}: the data has no class {listing(map(repr, missing))}; "
            f"it has {listing(names, 20)}"
        )
    return [names[index] for index in matches.values()]
