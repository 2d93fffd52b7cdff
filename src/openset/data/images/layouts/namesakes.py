"""Finds files that are named after others, as `7_m.png`, `7.jpg.png` and `ann/7.png` after `7.jpg`.

It runs on every class folder, so it works on the names as texts and opens nothing.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import permutations

from openset.data.archives import File

Pairs = list[tuple[File, File]]  # a file, and the one that it is named after
_MAX_NAMESAKES = 4  # more files of one name are numbered alike, as the frames of videos are


def namesakes(names: Sequence[str], files: Sequence[File]) -> dict[tuple[str, ...], Pairs]:
    """The pairs among `files`, whose paths are `names`, by how the two paths differ."""
    stems = [name[name.rfind(os.sep) + 1 :].rpartition(".")[0] for name in names]
    if not (extended := list(_extensions(set(stems)))) and len(set(stems)) == len(stems):
        return {}
    rows = defaultdict(list)
    for row, stem in enumerate(stems):
        rows[stem].append(row)
    few = {stem: same for stem, same in rows.items() if stem and len(same) <= _MAX_NAMESAKES}
    pairs = [pair for same in few.values() for pair in permutations(same, 2)]
    pairs += [
        (a, b) for long, short in extended for a in few.get(long, ()) for b in few.get(short, ())
    ]

    places = [
        _shape(name[: name.rfind(os.sep) + 1] + name[name.rfind(".") :].lower()) for name in names
    ]
    by_pattern = defaultdict(list)
    for a, b in pairs:
        addition = _shape(stems[a][len(stems[b]) :])
        if addition or places[a] != places[b]:
            by_pattern[places[a], addition, places[b]].append((a, b))
    # `cat_1` and `cat_2` are not named after `cat`: an addition is made to several names.
    return {
        pattern: [(files[a], files[b]) for a, b in found]
        for pattern, found in by_pattern.items()
        if not pattern[1] or len({b for _, b in found}) > 1
    }


def _extensions(stems: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each stem with each shorter one that it adds to. `10` adds nothing to `1`."""
    starts: list[str] = []
    for stem in sorted(stems):
        while starts and not stem.startswith(starts[-1]):
            starts.pop()
        for start in starts:
            if not stem[len(start) - 1 : len(start) + 1].isdecimal():
                yield stem, start
        starts.append(stem)


@lru_cache(maxsize=1024)
def _shape(text: str) -> str:
    return re.sub(r"\d+", "0", text)
