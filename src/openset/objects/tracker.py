"""Follows boxes from frame to frame, by their overlap with where each track is heading.

The boxes are enlarged first, since an object may move by its own size between sampled frames.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from openset.data.images.boxes.overlap import overlaps
from openset.data.sample import Array
from openset.prediction import Box

# A track ends once it has been missed for both so long and so many frames.
PATIENCE_SECONDS, PATIENCE_FRAMES = 1.0, 2
# The matching is tried with each of these margins in turn, as shares of a box on each side.
_MARGINS = 0.1, 0.5
_MIN_OVERLAP = 0.2
_INERTIA = 0.5


@dataclass
class _Track:
    number: int
    box: Array
    time: float
    velocity: Array = field(default_factory=lambda: np.zeros(2))
    seen: int = 1
    missed: int = 0

    def expected_at(self, time: float) -> Array:
        return self.box + np.tile(self.velocity * (time - self.time), 2)

    def move(self, box: Array, time: float) -> None:
        step = (box - self.box).reshape(2, 2).mean(0) / max(time - self.time, 1e-6)
        inertia = _INERTIA * (self.seen > 1)
        self.velocity = inertia * self.velocity + (1 - inertia) * step
        self.box, self.time, self.seen, self.missed = box, time, self.seen + 1, 0


class Tracker:
    def __init__(self) -> None:
        self._tracks: list[_Track] = []
        self._count = 0

    def follow(self, time: float, boxes: Sequence[Box]) -> list[int]:
        """The track of each box of the next frame. Tracks are counted from 1."""
        from scipy.optimize import linear_sum_assignment

        self._tracks = [
            track
            for track in self._tracks
            if track.missed < PATIENCE_FRAMES or time - track.time <= PATIENCE_SECONDS
        ]
        found = np.array(boxes, float).reshape(-1, 4)
        expected = np.array([track.expected_at(time) for track in self._tracks]).reshape(-1, 4)
        track_of: dict[int, _Track] = {}
        rows, columns = np.arange(len(found)), np.arange(len(expected))
        for margin in _MARGINS:
            overlap = overlaps(_enlarged(found[rows], margin), _enlarged(expected[columns], margin))
            overlap[overlap < _MIN_OVERLAP] = 0
            ours, theirs = linear_sum_assignment(overlap, maximize=True)
            ours, theirs = (side[overlap[ours, theirs] > 0] for side in (ours, theirs))
            track_of |= {
                rows[i]: self._tracks[columns[j]] for i, j in zip(ours, theirs, strict=True)
            }
            rows, columns = np.delete(rows, ours), np.delete(columns, theirs)
        for column in columns:
            self._tracks[column].missed += 1
        for row, track in track_of.items():
            track.move(found[row], time)
        for row in rows.tolist():
            self._count += 1
            self._tracks.append(track_of.setdefault(row, _Track(self._count, found[row], time)))
        return [track_of[row].number for row in range(len(found))]


def _enlarged(boxes: Array, margin: float) -> Array:
    growth = margin * (boxes[:, 2:] - boxes[:, :2])
    return np.asarray(boxes + np.concatenate([-growth, growth], 1))
