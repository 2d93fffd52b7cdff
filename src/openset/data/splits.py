"""What each example is used for, and how examples are divided by whole groups, class by class."""

import hashlib
from collections.abc import Iterator, Sequence
from enum import IntEnum, IntFlag
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from openset.data.sample import Array, as_digest

NEVER_HELD_OUT = -1
UNNAMED = 0
_MAX_HELD_OUT = 5000
# By default. A network lost nothing without a fifth of a small data set, and beyond this many
# groups the true reject rate is within a point of 5%.
_USUAL_SHARE, _ENOUGH_GROUPS = 0.2, 2000
_MAX_SHARE = 0.3


class Role(IntFlag):
    """What a row is used for. One that is fitted on and also held out is scored out of fold."""

    SET_ASIDE = 0
    FIT = 1
    TUNE = 2
    CALIBRATE = 4
    HELD_OUT = TUNE | CALIBRATE
    CROSS = FIT | TUNE | CALIBRATE
    REPORT = 8  # held out only to show how it fares


class Origin(IntEnum):
    """Where an example came from."""

    TRAINING = 0
    FIELD = 1  # given to the latest `calibrate`
    LEARNED = 2
    SYNTHETIC = 3
    EARLIER_FIELD = 4  # given to an earlier `calibrate`, of a class that no later one had


def is_from_field(origins: Any) -> Any:
    """A mask, for an array or a tensor."""
    return (origins == Origin.FIELD) | (origins == Origin.EARLIER_FIELD)


# The name of each role. Where a group's rows differ in role, the first one here wins.
SPLIT_NAMES = {
    Role.FIT: "train",
    Role.TUNE: "validation",
    Role.CALIBRATE: "calibration",
    Role.HELD_OUT: "calibration",
    Role.CROSS: "cross-validation",
    Role.SET_ASIDE: "test",
}


def members_of(groups: Array, min_size: int = 1) -> list[Array]:
    """The rows of each group that has at least `min_size`."""
    order = np.argsort(groups, kind="stable")
    edges = np.concatenate([[0], np.flatnonzero(np.diff(groups[order])) + 1, [len(order)]])
    spans = np.stack([edges[:-1], edges[1:]])[:, np.diff(edges) >= min_size]
    return [order[start:stop] for start, stop in zip(*spans.tolist(), strict=True)]


def take_groups(labels: Array, groups: Array, share: float, rng: np.random.Generator) -> Array:
    """A mask of random whole groups, about `share` of each class, leaving at least half of it."""
    sizes = np.bincount(labels).tolist()
    taken, unfilled, chosen = [0] * len(sizes), set(np.unique(labels).tolist()), []
    places = _shuffled(groups, rng)
    for place, main, counts in _class_counts(places, labels):
        # A class stops at its first overshoot; skipping on would favour small groups.
        if taken[main] and taken[main] + counts[main] / 2 > share * sizes[main]:
            unfilled.discard(main)
        if not unfilled:
            break
        if main in unfilled and all(2 * (taken[c] + n) <= sizes[c] for c, n in counts.items()):
            chosen.append(place)
            for label, count in counts.items():
                taken[label] += count
    return np.isin(places, chosen)


def split_for_training(
    labels: Array,
    groups: Array,
    share: float | None,
    validation_share: float,
    reject_rate: float,
    rng: np.random.Generator,
) -> Array:
    """Roles for a network that is trained: calibration and validation rows never reach it."""
    n_groups, most = len(np.unique(groups)), _MAX_HELD_OUT / len(labels)
    usual = min(share or min(_USUAL_SHARE, _ENOUGH_GROUPS / n_groups), most)
    # Three times the groups that the rate needs, where the data can spare them. One too few would
    # cost a third of the rate, so the share grows until there are enough.
    needed = 3 / reject_rate
    part = max(usual, min(needed / n_groups, _MAX_SHARE))
    taken = take_groups(labels, groups, part, rng)
    while len(np.unique(groups[taken])) < needed - 1 and part < _MAX_SHARE:
        part = min(1.1 * part, _MAX_SHARE)
        taken = take_groups(labels, groups, part, rng)
    roles = np.where(taken, Role.HELD_OUT, Role.FIT)
    if validation_share:
        rest = np.flatnonzero(roles == Role.FIT)
        taken = take_groups(labels[rest], groups[rest], min(validation_share, most), rng)
        roles[rest[taken]] = Role.TUNE
    return roles


def validation_role(roles: Any) -> Role:
    """Without a part for validation alone, the calibration rows show how the training goes."""
    return Role.TUNE if (roles == Role.TUNE).any() else Role.HELD_OUT


def assign_folds(
    labels: Array,
    groups: Array,
    eligible: Array,
    folds: int,
    rng: np.random.Generator,
    *,
    kinds: Array | None = None,
    later: Array | None = None,
) -> Array:
    """A fold for each wholly eligible group, such that no fold holds all of a class.

    Each class is spread evenly over the folds, or each of the finer `kinds`. The groups of the mask
    `later` are dealt out last, so that adding them moves no other group to another fold.
    """
    kinds = labels if kinds is None else kinds
    is_first = np.ones(len(groups), bool) if later is None else np.isin(groups, groups[~later])
    loads, totals = [[0] * folds for _ in range(kinds.max() + 1)], [0] * folds
    assigned = np.full(len(labels), NEVER_HELD_OUT)
    for turn in np.flatnonzero(is_first), np.flatnonzero(~is_first):
        places = _shuffled(groups[turn], rng)
        largest_first = np.argsort(-np.bincount(places), kind="stable")
        places = np.argsort(largest_first)[places]
        dealt = ~np.isin(places, places[~eligible[turn]])
        fold_of = np.full(len(largest_first), NEVER_HELD_OUT)
        for place, main, counts in _class_counts(places[dealt], kinds[turn[dealt]]):
            fold_of[place] = fold = min(zip(loads[main], totals, range(folds), strict=True))[2]
            for kind, count in counts.items():
                loads[kind][fold] += count
                totals[fold] += count
        assigned[turn] = fold_of[places]
    for rows in members_of(labels):
        if len(np.unique(assigned[rows])) == 1:
            assigned[np.isin(groups, groups[rows])] = NEVER_HELD_OUT
    return assigned


def balanced_sample(labels: Array, most: int, rng: np.random.Generator) -> Array:
    """At most about `most` rows, in order. The largest classes give up theirs first."""
    classes = sorted(members_of(labels), key=len)
    chosen = []
    for done, rows in enumerate(classes):
        chosen.append(rng.permutation(rows)[: max(1, most // (len(classes) - done))])
        most -= len(chosen[-1])
    return np.sort(np.concatenate(chosen))


def rotating_splits(
    n_classes: int, n_unknown: int, count: int, rng: np.random.Generator
) -> list[Array]:
    """The known classes of each split. Successive ones leave out others, while there are any."""
    splits, waiting = [], np.empty(0, dtype=int)
    for _ in range(count):
        if len(waiting) < n_unknown:
            waiting = rng.permutation(n_classes)
        out, waiting = waiting[:n_unknown], waiting[n_unknown:]
        splits.append(np.setdiff1d(np.arange(n_classes), out))
    return splits


def _shuffled(groups: Array, rng: np.random.Generator) -> Array:
    """For each row, its group's place in a random order.

    A group's number is a hash that a decoder may change, so the order does not depend on it.
    """
    _, firsts, members = np.unique(groups, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts)[rng.permutation(len(firsts))])[members]


def _class_counts(groups: Array, labels: Array) -> Iterator[tuple[int, int, dict[int, int]]]:
    """Each group in the order of their numbers, its commonest label, and the count of each."""
    width = int(labels.max(initial=0)) + 1
    pairs, counts = np.unique(groups * width + labels, return_counts=True)
    # A memoryview gives Python's numbers, one at a time.
    columns = zip(*(column.data for column in (*np.divmod(pairs, width), counts)), strict=True)
    for group, own in groupby(columns, itemgetter(0)):
        count_of = {label: count for _, label, count in own}
        yield group, max(count_of, key=count_of.__getitem__), count_of


def named_groups(names: Sequence[str]) -> Array:
    """The number of each name, or `UNNAMED`. It is a hash, so later commands find the same one."""
    hashes = {name: hashlib.sha256(name.encode("utf-8", "surrogatepass")) for name in set(names)}
    return np.array([as_digest(hashes[n].digest()) if n else UNNAMED for n in names], np.int64)
