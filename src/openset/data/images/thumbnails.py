"""A picture in small, and two summaries of it: one to find bursts, and one to find copies."""

import numpy as np
from PIL import Image
from scipy.fft import dctn, rfft2

from openset.data.sample import Array

SIDE = 24
# Columns: brightness, red against green, and yellow against blue, each of unit length.
_OPPONENTS = np.array([[1, 1, 1], [1, -1, 0], [1, 1, -2]]).T
_OPPONENT_COLOURS = (_OPPONENTS / np.linalg.norm(_OPPONENTS, axis=0)).astype(np.float32)
# Below 1, so that fine detail counts beside the much stronger coarse shapes.
_SPECTRUM_POWER = 0.75
# Model files store fingerprints, so a change to these needs a new format.
BRIGHTNESS_WAVES = 6
_COLOUR_WAVES = 2
_COLOUR_WEIGHT = 0.5  # JPEG keeps colour less well than brightness
# A fingerprint without its colour and its longest waves, which are what a change of light moves.
DETAIL = np.flatnonzero(np.indices((BRIGHTNESS_WAVES,) * 2).sum(0) > 2)
_MAX_SHARE_IN_DETAIL = 0.5
_SAME_LAYOUT = 0.99  # a correlation


def make_thumbnail(pixels: Array) -> Array:
    return np.asarray(Image.fromarray(pixels).resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def have_same_layout(first: Array, second: Array) -> bool:
    """Of light and dark in two thumbnails, whatever their brightness, and also if mirrored."""
    ours, theirs = (grey - grey.mean() for grey in (first.mean(2), second.mean(2)))
    overlap = max((ours * theirs).sum(), (ours * theirs[:, ::-1]).sum())
    return bool(overlap > _SAME_LAYOUT * np.linalg.norm(ours) * np.linalg.norm(theirs))


def spectra(thumbnails: Array) -> Array:
    """How strong each wave is in each thumbnail. Unlike pixels, this survives a camera's shake."""
    channels = thumbnails.astype(np.float32) @ _OPPONENT_COLOURS
    channels -= channels.mean(axis=(1, 2), keepdims=True)
    # Fade the borders, where things enter and leave the frame.
    fade = np.sqrt(np.hanning(SIDE + 2)[1:-1], dtype=np.float32)
    waves = rfft2(channels * np.outer(fade, fade)[..., None], axes=(1, 2))
    return np.asarray(np.abs(waves).reshape(len(thumbnails), -1) ** _SPECTRUM_POWER)


def stands_out_in_detail(distances: Array) -> Array:
    """From the distances in `DETAIL` to the nearest pictures, along the last axis.

    Photos of a plain surface differ mostly in their light, which two may share by chance.
    """
    return np.asarray(distances[..., 0] <= _MAX_SHARE_IN_DETAIL * distances.max(-1))


def fingerprint(thumbnail: Array) -> Array:
    """The coarsest waves of brightness and colour, which saving again or resizing hardly changes.

    Scaled so that brightening a picture by one grey level moves it a distance of 1.
    """
    channels = (thumbnail.astype(np.float32) - 128) @ _OPPONENT_COLOURS
    waves = dctn(channels, axes=(0, 1), norm="ortho") / (SIDE * np.sqrt(3))
    brightness = waves[:BRIGHTNESS_WAVES, :BRIGHTNESS_WAVES, 0]
    colour = waves[:_COLOUR_WAVES, :_COLOUR_WAVES, 1:] * _COLOUR_WEIGHT
    return np.concatenate([brightness.ravel(), colour.ravel()]).astype(np.float32)
