"""Finds the bursts in each class: video frames, or many shots of one object or shelf.

A burst on both sides of a split makes the threshold too strict. A mode of a class that is taken for
a burst, and held out at once, makes the threshold too loose.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from openset.data.images.bursts import videos
from openset.data.images.bursts.annotated_frames import groups_across_frames
from openset.data.images.bursts.clusters import Neighbourhoods, choose_cuts, cut_tree, long_bursts
from openset.data.images.bursts.distances import (
    BLOCK,
    VectorsOf,
    average_linkage,
    blocks,
    pair_distances,
    spectra,
    whitened_within,
)
from openset.data.images.bursts.rules import RULES
from openset.data.images.checked import CheckedImage, thumbnails_of
from openset.data.modality import Hints, MapTasks, one_by_one
from openset.data.sample import Array
from openset.data.splits import UNNAMED, members_of, named_groups

_MAX_REFERENCE_ROWS = 2000  # of a known class, whose distances are computed at once


def group_pictures(
    pictures: Sequence[CheckedImage], labels: Array, cut: float, hints: Hints
) -> Array:
    """A number for each picture: that of its named group, or else of its burst."""
    names = groups_across_frames(pictures, labels) if cut else [p.sample.group for p in pictures]
    groups = named_groups(names)
    if not (rows := np.flatnonzero(groups == UNNAMED)).size:
        return groups

    def number(rows: Array, bursts: Array) -> None:
        """A burst takes the hash of its first picture."""
        firsts = rows[np.unique(bursts, return_index=True)[1]]
        groups[rows] = np.array([pictures[row].pixel_digest for row in firsts.tolist()])[bursts]

    def thumbnails(part: Array) -> Array:
        return thumbnails_of([pictures[row] for row in rows[part].tolist()])

    # Training squeezes each class together, so that unrelated pictures would look like bursts.
    embeddings = None if hints.trained else hints.embeddings
    if embeddings is not None and len(rows) < len(pictures):
        embeddings = embeddings[rows]
    bursts = find_bursts(
        labels[rows], cut, embeddings=embeddings, thumbnails=thumbnails, map_tasks=hints.map_tasks
    )
    number(rows, bursts)

    few = rows[np.bincount(labels[rows])[labels[rows]] < RULES.min_rows]
    if few.size and hints.embeddings is not None and hints.known:
        number(few, find_bursts_of_few(labels[few], hints.embeddings[few], cut, *hints.known))
    return groups


def find_bursts(
    labels: Array,
    cut: float,
    *,
    embeddings: Array | None = None,
    thumbnails: VectorsOf | None = None,
    map_tasks: MapTasks = one_by_one,
) -> Array:
    """A burst number for each row. The rows must be in the order of their files.

    Embeddings give the distances, and thumbnails confirm long bursts. Either one serves alone.
    """

    def spectra_of(rows: Array) -> Array:
        assert thumbnails is not None
        return spectra(thumbnails(rows))

    classes = members_of(labels, RULES.min_rows) if cut else []
    steady = np.zeros(len(labels), bool)  # of the step from each row to the next of its class
    in_video = np.zeros(len(labels), bool)

    def find_steady(rows: Array) -> None:
        if thumbnails is not None:
            own = None if embeddings is None else embeddings[rows]
            steady[rows[:-1]] = videos.steady_steps(thumbnails(rows), own)

    def search(vectors_of: VectorsOf, kept: list[Array]) -> Array:
        confirming = spectra_of if embeddings is not None and thumbnails is not None else None
        found = _Search(vectors_of, confirming, cut / RULES.usual_cut, map_tasks, kept)

        def add_class(rows: Array) -> None:
            in_video[rows] |= found.add_class(rows, steady[rows[:-1]])

        map_tasks(add_class, classes, _task_size(classes))
        return _split_long_videos(_numbered(found.finish(), len(labels)), labels, in_video)

    map_tasks(find_steady, classes, _task_size(classes))
    vectors_of: VectorsOf = spectra_of if embeddings is None else embeddings.__getitem__
    bursts = search(vectors_of, [])
    if np.mean(np.bincount(bursts)[bursts] > 1) < RULES.second_search_share:
        return bursts
    # These bursts show what varies within a burst, such as the pose. With that variation whitened
    # away, a second search joins more rows.
    return search(whitened_within(vectors_of, bursts), members_of(bursts, RULES.min_frames))


def find_bursts_of_few(
    labels: Array, embeddings: Array, cut: float, known_labels: Array, known_embeddings: Array
) -> Array:
    """Burst numbers for classes too small to show their spread. Known examples give the spread."""
    known: dict[int, Neighbourhoods] = {}
    for rows in members_of(known_labels):
        if len(rows) >= RULES.min_rows and (label := known_labels[rows[0]]) in labels:
            distances = pair_distances(known_embeddings[rows[:_MAX_REFERENCE_ROWS]])
            known[label] = Neighbourhoods.of(distances, len(distances))
    bursts = []
    for label, relative in zip(known, choose_cuts([*known.values()]), strict=True):
        height = relative * np.median(known[label].radius) * cut / RULES.usual_cut
        if len(rows := np.flatnonzero(labels == label)) > 1 and height:
            tree = average_linkage(pair_distances(embeddings[rows]))
            bursts += [rows[part] for part in cut_tree(tree, height)]
    return _numbered(bursts, len(labels))


class _Block(NamedTuple):
    """What was found among rows that are few enough to compare every pair."""

    video_radius: Array
    long_bursts: list[Array]
    # Short bursts wait for the last class, since all the data decides where their trees are cut.
    waiting: list[tuple[Array, Neighbourhoods, Array]]


@dataclass
class _Search:
    vectors_of: VectorsOf
    spectra_of: VectorsOf | None  # to confirm long bursts, if the vectors are embeddings
    sensitivity: float
    map_tasks: MapTasks
    bursts: list[Array]  # at first, those that are kept from an earlier search
    waiting: list[tuple[Array, Neighbourhoods, Array]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._kept = {row for burst in self.bursts for row in burst.tolist()}

    def add_class(self, rows: Array, steady: Array) -> Array:
        """Returns a mask of the rows that are frames of a video. Classes may come in any order."""
        vectors = self.vectors_of(rows)
        video_of, radius = np.zeros(len(rows), dtype=int), np.zeros(len(rows))

        def search(part: Array) -> _Block:
            return self._search_block(rows[part], pair_distances(vectors[part]), video_of[part])

        # Videos are rare, so each block is searched as if it had none, and again if it has one.
        parts = list(blocks(vectors))
        found = list(zip(parts, self.map_tasks(search, parts, _task_size(parts)), strict=True))
        for part, block in found:
            radius[part] = block.video_radius
        for number, run in enumerate(videos.find_videos(vectors, radius, steady), start=1):
            self.bursts.append(rows[run])
            video_of[run] = number
        for block in (search(part) if video_of[part].any() else one for part, one in found):
            self.bursts += block.long_bursts
            self.waiting += block.waiting
        return video_of > 0

    def finish(self) -> list[Array]:
        cuts = choose_cuts([neighbourhoods for _, neighbourhoods, _ in self.waiting])
        for (rows, _, tree), cut in zip(self.waiting, cuts, strict=True):
            self.bursts += [rows[part] for part in cut_tree(tree, cut * self.sensitivity)]
        return self.bursts

    def _search_block(self, rows: Array, distances: Array, video_of: Array) -> _Block:
        """`video_of` numbers the rows' videos, with 0 for none."""
        of_class, found = self.spectra_of, _Block(videos.video_radius(distances), [], [])
        spectra_of = (lambda part: of_class(rows[part])) if of_class else None
        rest, lengths = video_of == 0, np.bincount(video_of)
        for burst in long_bursts(distances, spectra_of, self.sensitivity):
            # Two videos that pass the same view are still two.
            held = 2 * np.bincount(video_of[burst], minlength=len(lengths)) > lengths
            if (members := burst[rest[burst] | held[video_of[burst]]]).size:
                found.long_bursts.append(rows[members])
            rest[burst] = False
        rest &= np.array([row not in self._kept for row in rows.tolist()])
        if rest.sum() >= RULES.min_rows:
            distances = distances if rest.all() else distances[np.ix_(rest, rest)]
            neighbourhoods = Neighbourhoods.of(distances, len(rows))
            near, tree = neighbourhoods.tree(distances, self.sensitivity)
            found.waiting.append((rows[rest][near], neighbourhoods, tree))
        return found


def _task_size(parts: list[Array]) -> int:
    """About how many float32 numbers the search of the largest part holds: its distances."""
    rows = max(map(len, parts), default=0)
    return 4 * rows * min(rows, BLOCK)


def _split_long_videos(bursts: Array, labels: Array, in_video: Array) -> Array:
    """This comes last, since a burst that spans two parts of a video would join them again."""
    if not in_video.any():
        return bursts
    parts, sizes = [], np.bincount(labels)
    for rows in members_of(bursts, 2):
        is_long = in_video[rows].any() and len(rows) > RULES.max_share * sizes[labels[rows[0]]]
        parts += np.array_split(rows, RULES.video_parts) if is_long else [rows]
    return _numbered(parts, len(labels))


def _numbered(bursts: list[Array], count: int) -> Array:
    """A burst number for each of `count` rows. Bursts that share a row become one."""
    rows = np.concatenate([np.arange(count), *bursts])
    firsts = np.concatenate([np.arange(count), *(np.full(len(b), b[0]) for b in bursts)])
    links = coo_array((np.ones(len(rows)), (rows, firsts)), shape=(count, count))
    return np.asarray(connected_components(links, directed=False)[1], dtype=np.int64)
