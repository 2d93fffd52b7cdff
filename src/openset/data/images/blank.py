"""Detects a frame with no content, as a covered lens gives. `ImageEncoder` has the same rule."""

import numpy as np
from PIL import Image

from openset.data.sample import Array

# In a blank frame, the means of all patches lie within this many grey levels. It is a judgement.
MAX_CONTRAST = 10


def patch_side(size: int) -> int:
    """A patch is large enough to average sensor noise away, and small enough to keep a speck."""
    return max(size // 32, min(4, size // 4))


def is_blank(pixels: Array) -> bool:
    side = patch_side(len(pixels))
    whole = len(pixels) // side * side
    patches = np.asarray(Image.fromarray(pixels).reduce(side, (0, 0, whole, whole)))
    # The patches are rounded, and a picture that the encoder would call blank must not pass here.
    return int(np.ptp(patches.reshape(-1, 3), axis=0).max()) <= MAX_CONTRAST + 1
