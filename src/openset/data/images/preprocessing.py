"""How a picture becomes the backbone's input. The model file stores it."""

from dataclasses import dataclass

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
