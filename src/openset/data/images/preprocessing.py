"""How a picture becomes the backbone's input. The model file stores it."""

from dataclasses import dataclass, field
from typing import Any

from PIL import Image

ValueRange = tuple[float, float]
# In a blank frame, the means of all patches lie within this many grey levels. It is a judgement.
MAX_CONTRAST = 10


@dataclass(frozen=True)
class Preprocessing:
    """Pictures are squeezed whole into a square of `size`, so that no subject is cropped away.

    The ranges are the values that mean black and white in pictures deeper than 8 bits. They are
    None where training saw no such picture.
    """

    size: int
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    std: tuple[float, ...] = (0.25, 0.25, 0.25)
    integer_range: ValueRange | None = None
    float_range: ValueRange | None = None
    # Whether a frame with no content is unknown. None in a model from before that rule.
    rejects_blank: bool | None = None
    # Whether a declared colour space is converted to sRGB. None in a model from before that.
    colour_managed: bool | None = field(default=None, kw_only=True)
    # Whether an embedding is averaged with its mirror image's. The backbone's weights decide that.
    mirrored: bool = field(default=False, repr=False)
    # Whether every training picture was grey. It changes no pixel, so the cache's key omits it.
    grey: bool | None = field(default=None, repr=False)


def patch_side(size: int) -> int:
    """A patch is large enough to average sensor noise away, and small enough to keep a speck."""
    return max(size // 32, min(4, size // 4))


def is_blank(picture: Image.Image) -> bool:
    """Whether a frame has no content, as with a covered lens. `ImageEncoder` has the same rule."""
    side = patch_side(picture.height)
    whole = picture.height // side * side
    channels: Any = picture.reduce(side, (0, 0, whole, whole)).getextrema()
    # The patches are rounded, and a picture that the encoder would call blank must not pass here.
    return all(high - low <= MAX_CONTRAST + 1 for low, high in channels)
