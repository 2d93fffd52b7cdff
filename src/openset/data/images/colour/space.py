"""What every way of declaring a colour space provides."""

from abc import ABC, abstractmethod

import numpy as np
from PIL import Image

from openset.data.sample import Array


class ColourSpace(ABC):
    """One that differs from sRGB. Pictures in sRGB have none, and so keep their exact pixels."""

    name: str  # differs between spaces, so that it can join a picture's hash
    is_absolute = False  # whether the values stand for fixed amounts of light, as in HDR

    @abstractmethod
    def convert_values(self, values: Array) -> Array:
        """Height x width x 1 or 3 floats from 0 to 1, to sRGB in the same form."""

    def convert(self, picture: Image.Image) -> Image.Image:
        """An 8-bit picture, to sRGB without its alpha."""
        values = np.asarray(picture.convert("RGB"), np.float32) / 255
        return Image.fromarray(np.rint(255 * self.convert_values(values)).astype(np.uint8))
