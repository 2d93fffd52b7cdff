"""Finds the stored fingerprint of which a picture is a mirrored, turned or cropped copy.

A mirror or a quarter turn only changes the signs and the order of a fingerprint's waves. For a
crop, the picture is tried in many places of a larger frame, with its edges continued outwards.
What lay there is unknown, so all that the frame's borders can explain is played down.
"""

from functools import cache
from itertools import product

import numpy as np
from scipy.linalg import null_space

from openset.data.images.thumbnails import BRIGHTNESS_WAVES as _WAVES
from openset.data.images.thumbnails import DETAIL, SIDE, stands_out_in_detail
from openset.data.sample import NEW, RIVAL, Array

# Shares of a side, cut from its two ends together. Beyond that, too little of the frame is known.
_MOST_CUT, _FINE_STEP, _COARSE_STEP = 0.25, 0.025, 0.05
_BORDER, _BORDER_WEIGHT = 0.04, 0.2
_CORRELATION_LENGTH = 0.3  # of brightness, as a share of the side
_CANDIDATES = 12
# So many tries bring unrelated pictures near too, so this is half of what a plain copy may have.
# It was chosen on Grocery, the signs, ETH-80, CIFAR-100, Omniglot and the digits.
_MAX_SHARE_OF_RIVAL = 0.22
_LONE = 0.2  # of the picture's contrast: the rival's distance in a class too small to have one
_WORTH_REFINING = 0.5
# In grey levels. Where the rivals are nearer than a few times this, a match may be chance.
_NOISE = 0.3


def originals_of(thumbnails: Array, fingerprints: Array) -> list[int]:
    """For each thumbnail, the row of its original among the fingerprints, or `NEW`."""
    stored = fingerprints[:, : _WAVES**2].reshape(-1, _WAVES, _WAVES)
    stored = (_damping() @ stored @ _damping()).reshape(len(stored), -1)
    half_squares = np.square(stored).sum(1) / 2
    greys = thumbnails.mean(3, dtype=np.float32) - 128
    return [_original_of(grey, stored, half_squares) for grey in greys]


def _original_of(grey: Array, stored: Array, half_squares: Array) -> int:
    whole, turns = _placings(_COARSE_STEP)[0], _symmetries()
    contrast = np.linalg.norm(whole @ (grey - grey.mean()) @ whole.T)
    closeness = (turns @ (whole @ grey @ whole.T).ravel()) @ stored.T - half_squares
    count = min(_CANDIDATES, len(stored))
    rows = np.argpartition(-closeness.max(0), count - 1)[:count]
    candidates = (stored[rows, None] @ turns[closeness[:, rows].argmax(0)])[:, 0]

    for step, share in ((_COARSE_STEP, _WORTH_REFINING), (_FINE_STEP, _MAX_SHARE_OF_RIVAL)):
        placed = _placed(grey, _placings(step))
        distances = _least_distances(candidates, placed)
        rival = min(contrast, np.sort(distances)[RIVAL - 1]) if count >= RIVAL else contrast * _LONE
        if distances.min() + _NOISE >= share * rival:
            return NEW
    nearest = distances.argsort()[:RIVAL]
    in_detail = _least_distances(candidates[nearest] @ _detail(), placed @ _detail())
    return int(rows[nearest[0]]) if stands_out_in_detail(in_detail) else NEW


def _placed(grey: Array, placings: Array) -> Array:
    """The waves of the whole frame, for each place that the picture may have had in it."""
    count, flat = len(placings), placings.reshape(-1, SIDE)
    waves = (flat @ grey @ flat.T).reshape(count, _WAVES, count, _WAVES)
    return np.asarray(waves.swapaxes(1, 2).reshape(count**2, -1))


def _least_distances(candidates: Array, placed: Array) -> Array:
    """From each candidate to the picture, in the place that suits that candidate best."""
    best = (candidates @ placed.T - np.einsum("ij,ij->i", placed, placed) / 2).argmax(1)
    return np.asarray(np.linalg.norm(candidates - placed[best], axis=1))


def _cosines(places: Array) -> Array:
    """The fingerprint's waves along one side, at places from 0 to 1."""
    orders = np.arange(_WAVES)[:, None]
    return np.asarray(np.cos(np.pi * orders * places) * np.where(orders, np.sqrt(2), 1))


@cache
def _damping() -> Array:
    borders = np.linalg.qr(_cosines(np.array([_BORDER, 1 - _BORDER])))[0]
    return np.asarray(np.eye(_WAVES) - (1 - _BORDER_WEIGHT) * borders @ borders.T, np.float32)


@cache
def _detail() -> Array:
    """The directions among the damped waves that no change of light moves along."""
    light = np.delete(np.kron(_damping(), _damping()), DETAIL, axis=0)
    return np.asarray(null_space(light), np.float32)


@cache
def _placings(step: float) -> Array:
    """For each crop of a side, from the crop's pixels to the whole side's waves. First, no crop."""

    def covariance(these: Array, those: Array) -> Array:
        # The constant leaves the mean brightness free.
        return np.asarray(100 + np.exp(-np.abs(these[:, None] - those) / _CORRELATION_LENGTH))

    frame, pixels = ((np.arange(n) + 0.5) / n for n in (20 * SIDE, SIDE))
    to_waves, steps = _damping() @ _cosines(frame) / len(frame), round(_MOST_CUT / step)
    crops = [
        step * first + (1 - step * (first + last)) * pixels
        for first in range(steps + 1)
        for last in range(steps + 1 - first)
    ]
    maps = [to_waves @ covariance(frame, c) @ np.linalg.inv(covariance(c, c)) for c in crops]
    return np.array(maps, np.float32)


@cache
def _symmetries() -> Array:
    """The eight ways to mirror and turn a square, as matrices on its flattened waves."""
    same = np.eye(_WAVES**2)
    transposed = same[np.arange(_WAVES**2).reshape(_WAVES, _WAVES).T.ravel()]
    mirrors = np.ones(_WAVES), (-1.0) ** np.arange(_WAVES)
    ways = product((same, transposed), mirrors, mirrors)
    return np.array([order * np.outer(down, across).ravel() for order, down, across in ways], "f4")
