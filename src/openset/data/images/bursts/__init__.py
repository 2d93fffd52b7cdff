"""Finds the bursts in each class: video frames, or many shots of one object or shelf.

A burst on both sides of a split makes the threshold too strict. A whole look of a class that is
taken for a burst, and held out at once, makes it too loose.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from openset.data.images.bursts import short, videos
from openset.data.images.bursts.distances import (
    VectorsOf,
    blocks,
    merge_tree,
    pair_distances,
    to_neighbour,
    without_variation,
)
from openset.data.images.bursts.long import long_bursts
from openset.data.images.bursts.short import LEAST_ROWS
from openset.data.images.thumbnails import spectra
from openset.data.sample import Array
from openset.data.splits import members_of

# The value of `burst_cut` for which the constants in this folder were chosen.
_USUAL_CUT = 0.5
_MAX_LENDERS = 2000
_MOSTLY = 0.75  # the share of rows in bursts from which a second search is made


def find_bursts(
    labels: Array, cut: float, *, embeddings: Array | None = None, thumbnails: Array | None = None
) -> Array:
    """A burst number for each row, for rows in the files' order.

    Embeddings give the distances, and thumbnails confirm long bursts. Either one serves alone.
    """

    def spectra_of(rows: Array) -> Array:
        assert thumbnails is not None
        return spectra(thumbnails[rows])

    classes = [rows for rows in members_of(labels) if cut and len(rows) >= LEAST_ROWS]
    steady = np.zeros(len(labels), bool)  # of the step from each row to the next of its class
    if thumbnails is not None:
        for rows in classes:
            own = None if embeddings is None else embeddings[rows]
            steady[rows[:-1]] = videos.steady_steps(thumbnails[rows], own)
    filmed = np.zeros(len(labels), bool)

    def search(vectors_of: VectorsOf, settled: list[Array]) -> Array:
        has_both = embeddings is not None and thumbnails is not None
        found = _Search(vectors_of, spectra_of if has_both else None, cut / _USUAL_CUT, settled)
        for rows in classes:
            filmed[rows] |= found.add_class(rows, steady[rows[:-1]])
        return _with_parts(_numbered(found.finish(), len(labels)), labels, filmed)

    vectors_of: VectorsOf = spectra_of if embeddings is None else embeddings.__getitem__
    bursts = search(vectors_of, [])
    if np.mean(np.bincount(bursts)[bursts] > 1) < _MOSTLY:
        return bursts
    # The first bursts show what varies within one, such as the pose. Without that, more join.
    long = [rows for rows in members_of(bursts) if len(rows) >= videos.LEAST_FRAMES]
    return search(without_variation(vectors_of, bursts), long)


def find_bursts_of_few(
    labels: Array, embeddings: Array, cut: float, known_labels: Array, known_embeddings: Array
) -> Array:
    """The same for classes with too few rows to show their spread: known rows lend theirs."""
    lenders = {
        known_labels[rows[0]]: short.Neighbourhoods.of(distances, len(distances))
        for rows in members_of(known_labels)
        if len(rows) >= LEAST_ROWS and known_labels[rows[0]] in labels
        for distances in [pair_distances(known_embeddings[rows[:_MAX_LENDERS]])]
    }
    heights = {
        label: height * np.median(lenders[label].reach) * cut / _USUAL_CUT
        for label, height in zip(lenders, short.choose_cuts(list(lenders.values())), strict=True)
    }
    bursts = []
    for rows in members_of(labels):
        if len(rows) > 1 and (height := heights.get(labels[rows[0]])):
            tree = merge_tree(pair_distances(embeddings[rows]))
            bursts += [rows[part] for part in short.cut_tree(tree, height)]
    return _numbered(bursts, len(labels))


@dataclass
class _Search:
    vectors_of: VectorsOf
    spectra_of: VectorsOf | None  # a second opinion on long bursts
    readiness: float
    bursts: list[Array]  # at first, those that are settled already
    # Short bursts wait for the last class, since all the data decides where their trees are cut.
    waiting: list[tuple[Array, short.Neighbourhoods, Array]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._settled = {row for burst in self.bursts for row in burst.tolist()}

    def add_class(self, rows: Array, steady: Array) -> Array:
        """Returns a mask of the rows that are frames of a video."""
        vectors = self.vectors_of(rows)
        parts, reach = list(blocks(vectors)), np.zeros(len(rows))
        for block in parts:
            if len(block) >= videos.LEAST_FRAMES:
                reach[block] = to_neighbour(pair_distances(vectors[block]), videos.NEIGHBOURS)
        video_of = np.zeros(len(rows), dtype=int)
        for number, run in enumerate(videos.find_videos(vectors, reach, steady), start=1):
            self.bursts.append(rows[run])
            video_of[run] = number
        for block in parts:
            self._add_block(rows[block], pair_distances(vectors[block]), video_of[block])
        return video_of > 0

    def finish(self) -> list[Array]:
        cuts = short.choose_cuts([neighbourhoods for _, neighbourhoods, _ in self.waiting])
        for (rows, _, tree), cut in zip(self.waiting, cuts, strict=True):
            self.bursts += [rows[part] for part in short.cut_tree(tree, cut * self.readiness)]
        return self.bursts

    def _add_block(self, rows: Array, distances: Array, video_of: Array) -> None:
        """`video_of` numbers the rows' videos, with 0 for none."""
        of_class = self.spectra_of
        spectra_of = (lambda part: of_class(rows[part])) if of_class else None
        rest, lengths = video_of == 0, np.bincount(video_of)
        for burst in long_bursts(distances, spectra_of, self.readiness):
            # Two videos that pass the same view are still two.
            held = 2 * np.bincount(video_of[burst], minlength=len(lengths)) > lengths
            if (members := burst[rest[burst] | held[video_of[burst]]]).size:
                self.bursts.append(rows[members])
            rest[burst] = False
        rest &= np.array([row not in self._settled for row in rows.tolist()])
        if rest.sum() >= LEAST_ROWS:
            distances = distances[np.ix_(rest, rest)]
            neighbourhoods = short.Neighbourhoods.of(distances, len(rows))
            self.waiting.append((rows[rest], neighbourhoods, neighbourhoods.tree(distances)))


def _with_parts(bursts: Array, labels: Array, filmed: Array) -> Array:
    """Only now is a long video cut: a burst that spans two of its parts would join them again."""
    if not filmed.any():
        return bursts
    parts, sizes = members_of(bursts), np.bincount(labels)
    cut = [
        part
        for rows in parts
        for part in (
            videos.parts_of(rows, sizes[labels[rows[0]]]) if filmed[rows].any() else [rows]
        )
    ]
    return _numbered(cut, len(labels))


def _numbered(bursts: list[Array], count: int) -> Array:
    """Bursts that share a row become one."""
    rows = np.concatenate([np.arange(count), *bursts])
    firsts = np.concatenate([np.arange(count), *(np.full(len(b), b[0]) for b in bursts)])
    links = coo_array((np.ones(len(rows)), (rows, firsts)), shape=(count, count))
    return np.asarray(connected_components(links, directed=False)[1], dtype=np.int64)
