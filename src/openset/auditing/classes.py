"""Classes that are too thin, or that cannot be told apart; and each one's typical examples."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from openset.auditing.findings import Confusion
from openset.data.sample import Array
from openset.data.splits import members_of
from openset.planning.classes import THIN_CLASS
from openset.runtime.messages import counted

_LEAST_GROUPS = 3
_CONFUSED_SHARE = 0.2
_LEAST_CONFUSED = 4
_TYPICAL = 3


def thin_classes(names: Sequence[str], labels: Array, groups: Array) -> dict[str, str]:
    thin = {}
    for name, rows in zip(names, members_of(labels), strict=True):
        examples, independent = counted(len(rows), "example"), len(np.unique(groups[rows]))
        if len(rows) < THIN_CLASS:
            thin[name] = examples
        elif independent < _LEAST_GROUPS:
            thin[name] = f"{examples}, but only {counted(independent, 'independent one')}"
    return thin


def confused_classes(names: Sequence[str], labels: Array, likeliest: Array) -> list[Confusion]:
    """Each class weighs the same in a pair's share, which is a half for two that are one."""
    sizes = np.bincount(labels, minlength=len(names))
    counts = Counter(zip(labels.tolist(), likeliest.tolist(), strict=True))
    found = []
    for a, b in sorted({(min(pair), max(pair)) for pair in counts if pair[0] != pair[1]}):
        share = (counts[a, b] / max(sizes[a], 1) + counts[b, a] / max(sizes[b], 1)) / 2
        if share >= _CONFUSED_SHARE and counts[a, b] + counts[b, a] >= _LEAST_CONFUSED:
            found.append(Confusion(names[a], names[b], float(share)))
    return sorted(found, key=lambda pair: -pair.share)


def typical_rows(labels: Array, groups: Array, outlyingness: Array) -> list[list[int]]:
    """For each class: its least odd rows, from different groups where it has them."""
    typical = []
    for rows in members_of(labels):
        rows = rows[np.argsort(outlyingness[rows], kind="stable")]
        firsts = np.sort(np.unique(groups[rows], return_index=True)[1])[:_TYPICAL]
        typical.append(list(dict.fromkeys([*rows[firsts], *rows[:_TYPICAL]]))[:_TYPICAL])
    return typical
