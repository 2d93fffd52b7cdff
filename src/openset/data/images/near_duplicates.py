"""Finds near duplicates by fingerprints: the lowest DCT coefficients of a thumbnail.

A mirror or a quarter turn only changes the signs and the order of the coefficients. To match a
crop, the picture is placed at many positions in a larger frame, and extrapolated to its edges. The
true content there is unknown, so whatever the borders of the frame can explain is damped.
"""

from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from PIL import Image

from openset.data.sample import NEW, RIVAL, Array

SIDE = 24
# Columns: brightness, red against green, and yellow against blue, each of unit length.
_OPPONENTS = np.array([[1, 1, 1], [1, -1, 0], [1, 1, -2]]).T
OPPONENT_COLOURS = (_OPPONENTS / np.linalg.norm(_OPPONENTS, axis=0)).astype(np.float32)
# Model files store fingerprints, so a change to these needs a new format.
_FREQUENCIES = 6
_COLOUR_FREQUENCIES = 2
_COLOUR_WEIGHT = 0.5  # JPEG keeps colour less well than brightness
_ROUNDING = 2e-5  # of float32, which must not pass for detail in a picture of one colour
_AT_ONCE, _MAX_PAIRS = 32, 2**20  # pictures; and pairs of a picture and a fingerprint
FINGERPRINT_LENGTH = _FREQUENCIES**2 + 2 * _COLOUR_FREQUENCIES**2
# The coefficients that a change of light does not move: neither colour nor the lowest frequencies.
DETAIL = np.flatnonzero(np.indices((_FREQUENCIES,) * 2).sum(0) > 2)


@dataclass(frozen=True)
class EditedCopyRules:
    """The limits within which a picture is a mirrored, turned or cropped copy of another.

    The limits for crops were tuned on Grocery, the signs, ETH-80, CIFAR-100, Omniglot and the
    digits, and were measured on the same data. `max_share_in_detail` and `same_layout` are
    judgements. The rival is the `RIVAL`-th nearest picture.
    """

    max_crop: float = 0.25  # of a side, from both ends together; more leaves too little known
    coarse_step: float = 0.05  # between the crops that are tried, as a share of a side
    fine_step: float = 0.025
    border: float = 0.04  # as a share of a side
    border_weight: float = 0.2
    correlation_length: float = 0.3  # of brightness, as a share of a side
    candidates: int = 12
    coarse_share: float = 0.5  # of the rival's distance; a nearer match is tried in fine steps
    # So many tries also bring unrelated pictures near, so this is half of a plain copy's limit.
    fine_share: float = 0.22
    no_rival: float = 0.2  # of the picture's contrast: the rival's distance in a tiny class
    noise: float = 0.3  # in grey levels; with a rival within a few times this, a match is chance
    max_share_in_detail: float = 0.5  # of the rival's distance
    same_layout: float = 0.99  # a correlation


_RULES = EditedCopyRules()


def make_thumbnail(picture: Image.Image) -> Array:
    return np.asarray(picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def have_same_layout(first: Array, second: Array) -> bool:
    """Whether two thumbnails correlate in brightness, as they are or mirrored."""
    ours, theirs = (grey - grey.mean() for grey in (first.mean(2), second.mean(2)))
    overlap = max((ours * theirs).sum(), (ours * theirs[:, ::-1]).sum())
    return bool(overlap > _RULES.same_layout * np.linalg.norm(ours) * np.linalg.norm(theirs))


def stands_out_in_detail(distances: Array) -> Array:
    """Whether the first of the distances in `DETAIL` is far below the rest, on the last axis.

    Photos of a plain surface differ mostly in their light, which two may share by chance.
    """
    return np.asarray(distances[..., 0] <= _RULES.max_share_in_detail * distances.max(-1))


def fingerprint(thumbnail: Array) -> Array:
    """The lowest frequencies of brightness and colour, which saving or resizing hardly moves.

    The scale is such that brightening a picture by one grey level moves it a distance of 1.
    """
    down, across = _fingerprint_maps()
    coefficients = down @ (thumbnail.reshape(SIDE, -1) - np.float32(128)) @ across
    coefficients[abs(coefficients) < _ROUNDING] = 0
    coefficients = coefficients.reshape(_FREQUENCIES, _FREQUENCIES, 3)
    brightness = coefficients[..., 0]
    colour = coefficients[:_COLOUR_FREQUENCIES, :_COLOUR_FREQUENCIES, 1:]
    return np.concatenate([brightness, colour], axis=None)


def find_originals(thumbnails: Array, fingerprints: Array) -> list[int]:
    """For each thumbnail, the row of its original among the fingerprints, or `NEW`."""
    stored = fingerprints[:, : _FREQUENCIES**2] @ np.kron(_border_damping(), _border_damping())
    half_squares = np.einsum("ij,ij->i", stored, stored) / 2
    greys = thumbnails @ np.full(3, 1 / 3, np.float32) - 128
    step = max(1, min(_AT_ONCE, _MAX_PAIRS // len(stored)))
    parts = (greys[start : start + step] for start in range(0, len(greys), step))
    return [row for part in parts for row in _originals_of(part, stored, half_squares).tolist()]


def _originals_of(greys: Array, stored: Array, half_squares: Array) -> Array:
    """Each step goes on with the pictures that may still be copies."""
    whole, turns = _crop_maps(_RULES.coarse_step)[0], _symmetries()
    centred = greys - greys.mean(axis=(1, 2), keepdims=True)
    contrasts = np.linalg.norm(whole @ centred @ whole.T, axis=(1, 2))
    turned = np.tensordot((whole @ greys @ whole.T).reshape(len(greys), -1), turns, (1, 2))
    count = min(_RULES.candidates, len(stored))
    shortfall = half_squares - np.tensordot(turned, stored, (2, 1)).max(1)
    rows = np.argpartition(shortfall, count - 1)[:, :count]
    best_turns = (stored[rows] @ turned.swapaxes(1, 2)).argmax(2)
    candidates = (stored[rows, None] @ turns[best_turns])[:, :, 0]

    originals, left = np.full(len(greys), NEW), np.arange(len(greys))
    coarse, fine = (_RULES.coarse_step, _RULES.coarse_share), (_RULES.fine_step, _RULES.fine_share)
    for step, share in (coarse, fine):
        uncropped = _uncropped(greys[left], _crop_maps(step))
        distances, own = _least_distances(candidates[left], uncropped), contrasts[left]
        rivals = np.sort(distances)[:, RIVAL - 1] if count >= RIVAL else own * _RULES.no_rival
        are_near = distances.min(1) + _RULES.noise < share * np.minimum(own, rivals)
        if not (left := left[are_near]).size:
            return originals
    nearest = left[:, None], distances[are_near].argsort()[:, :RIVAL]
    detail = _detail_basis()
    in_detail = _least_distances(candidates[nearest] @ detail, uncropped[are_near] @ detail)
    originals[left] = np.where(stands_out_in_detail(in_detail), rows[nearest][:, 0], NEW)
    return originals


def _uncropped(greys: Array, crop_maps: Array) -> Array:
    """The DCT of the whole frame, for each position that each picture may have had in it."""
    along_rows = greys[:, None] @ crop_maps.swapaxes(1, 2)
    coefficients = crop_maps.reshape(-1, SIDE) @ along_rows
    return np.asarray(coefficients.reshape(len(greys), -1, _FREQUENCIES**2))


def _least_distances(candidates: Array, uncropped: Array) -> Array:
    """Each candidate's distance from its picture, at the position that suits the candidate best."""
    half_squares = np.einsum("pij,pij->pi", uncropped, uncropped)[:, None] / 2
    best = (candidates @ uncropped.swapaxes(1, 2) - half_squares).argmax(2)
    pictures = np.arange(len(best))[:, None]
    return np.asarray(np.linalg.norm(candidates - uncropped[pictures, best], axis=2))


def _dct_basis(places: Array) -> Array:
    """The fingerprint's cosines along one side, at positions from 0 to 1."""
    orders = np.arange(_FREQUENCIES)[:, None]
    return np.asarray(np.cos(np.pi * orders * places) * np.where(orders, np.sqrt(2), 1))


@cache
def _fingerprint_maps() -> tuple[Array, Array]:
    """The DCT down a thumbnail's columns, and that along its rows with the change of colours."""
    dct = _dct_basis((np.arange(SIDE) + 0.5) / SIDE) / SIDE
    colours = OPPONENT_COLOURS * [1, _COLOUR_WEIGHT, _COLOUR_WEIGHT] / np.sqrt(3)
    return dct.astype(np.float32), np.kron(dct.T, colours).astype(np.float32)


@cache
def _border_damping() -> Array:
    borders = np.linalg.qr(_dct_basis(np.array([_RULES.border, 1 - _RULES.border])))[0]
    return np.asarray(
        np.eye(_FREQUENCIES) - (1 - _RULES.border_weight) * borders @ borders.T, np.float32
    )


@cache
def _detail_basis() -> Array:
    """The directions among the damped coefficients in which a change of light moves nothing."""
    light = np.delete(np.kron(_border_damping(), _border_damping()), DETAIL, axis=0)
    return np.asarray(np.linalg.svd(light)[2][len(light) :].T, np.float32)  # its null space


@cache
def _crop_maps(step: float) -> Array:
    """For each crop of a side, a map from its pixels to the side's DCT. The first is no crop."""

    def covariance(these: Array, those: Array) -> Array:
        # The constant leaves the mean brightness free.
        return np.asarray(100 + np.exp(-np.abs(these[:, None] - those) / _RULES.correlation_length))

    frame, pixels = ((np.arange(n) + 0.5) / n for n in (20 * SIDE, SIDE))
    to_dct, steps = (
        _border_damping() @ _dct_basis(frame) / len(frame),
        round(_RULES.max_crop / step),
    )
    crops = [
        step * first + (1 - step * (first + last)) * pixels
        for first in range(steps + 1)
        for last in range(steps + 1 - first)
    ]
    maps = [to_dct @ covariance(frame, c) @ np.linalg.inv(covariance(c, c)) for c in crops]
    return np.array(maps, np.float32)


@cache
def _symmetries() -> Array:
    """The eight ways to mirror and turn a square, as matrices on its flattened coefficients."""
    same = np.eye(_FREQUENCIES**2)
    transposed = same[np.arange(_FREQUENCIES**2).reshape(_FREQUENCIES, _FREQUENCIES).T.ravel()]
    mirrors = np.ones(_FREQUENCIES), (-1.0) ** np.arange(_FREQUENCIES)
    ways = product((same, transposed), mirrors, mirrors)
    return np.array([order * np.outer(down, across).ravel() for order, down, across in ways], "f4")


def light_of(fingerprints: Array) -> tuple[Array, Array, Array]:
    """In grey levels: each picture's mean, its coarse contrast, and its two opponent colours."""
    brightness, colour = np.split(fingerprints, [_FREQUENCIES**2], axis=1)
    contrast = np.linalg.norm(brightness[:, 1:], axis=1)
    return brightness[:, 0] + 128, contrast, colour[:, :2] / _COLOUR_WEIGHT
