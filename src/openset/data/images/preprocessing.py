"""How a picture becomes the backbone's input. The model file stores it."""

from dataclasses import dataclass, field

ValueRange = tuple[float, float]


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
