"""How a picture becomes the backbone's input. The model file stores it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from PIL import Image

from openset.errors import UnreadableInputError

ValueRange = tuple[float, float]
# In a blank frame, the means of all patches lie within this many grey levels. It is a judgement.
MAX_CONTRAST = 10
WHOLE = 2**16  # no JPEG has a longer side
_MAX_SHAPE = 200
BOX_MARGIN = 0.1  # chosen on training images of BCCD, the signs and ETH-80, with loose boxes


@dataclass(frozen=True)
class Resizing:
    """How a wrapped classifier's own transform gets from a picture to its square."""

    side: int  # that the picture is resized to, before its centre is cut out
    keeps_shape: bool  # if so, `side` is the shorter side; otherwise it is both
    filter: str  # Pillow's
    rounds_down: bool = False  # an odd margin, as transformers does; torchvision rounds to even
    grey: bool = False

    def apply(self, picture: Image.Image, size: int) -> Image.Image:
        shorter, resampling = min(picture.size), Image.Resampling[self.filter.upper()]
        width, height = (
            int(self.side * side / shorter) if self.keeps_shape else self.side
            for side in picture.size
        )
        if width * height > _MAX_SHAPE * self.side**2:
            raise UnreadableInputError(f"it is over {_MAX_SHAPE} times as long as it is wide")
        rounded: Any = int if self.rounds_down else round
        left, top = (rounded((side - size) / 2) for side in (width, height))
        picture = (picture.convert("L") if self.grey else picture).resize(
            (width, height), resampling
        )
        return picture.crop((left, top, left + size, top + size)).convert("RGB")

    def in_words(self, size: int) -> str:
        to = (
            f"its shorter side to {self.side}"
            if self.keeps_shape
            else f"it to {self.side} x {self.side}"
        )
        grey = "convert it to grey, " * self.grey
        crop = f", and cut out the central {size} x {size}" * (
            self.keeps_shape or self.side != size
        )
        return f"{grey}resize {to} with Pillow's {self.filter} filter{crop}"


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
    resizing: Resizing | None = field(default=None, repr=False)  # in place of the squeezing
    # What is cut out with a box, as a share of its size on each side. None in an earlier model.
    box_margin: float | None = field(default=None, kw_only=True)

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        resizing = values.get("resizing")
        return cls(**{**values, "resizing": resizing and Resizing(**resizing)})

    def with_margin(self, asked: float | None) -> Self:
        return replace(self, box_margin=BOX_MARGIN if asked is None else asked)

    @property
    def margin(self) -> float:
        return BOX_MARGIN if self.box_margin is None else self.box_margin

    @property
    def decoded_size(self) -> int:
        """A JPEG may be decoded at a smaller scale, down to this side. A user's code does not."""
        return WHOLE if self.resizing else self.size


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
