"""Finds out what a transform does, by showing it test pictures.

A model file holds no code, so the transform must become plain values. Watching it serves every
library alike, and shows whether those values really give the same pixels.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch
from PIL import Image

from openset.data.images.preprocessing import Preprocessing, Resizing
from openset.data.sample import Array
from openset.errors import OpenSetError
from openset.runtime.messages import log

Transform = Callable[[Any], Any]
_FILTERS = "bilinear", "bicubic", "nearest", "lanczos", "box", "hamming"
# Each has another remainder in its margins, which shows how those are rounded.
_SHAPES = (1.0, 1.37), (1.21, 1.0), (1.0, 1.11), (1.53, 1.0), (1.0, 1.29), (1.07, 1.0)
_LARGEST_MARGIN = 2.0  # of the resized side over the cropped one
# In grey levels, as a mean. torch and Pillow round a few pixels differently, and a transform that
# resizes floats rounds none. Another filter is off by several levels on these pictures.
_TOLERANCE = 0.6


def preprocessing_of(transform: Transform, usual_side: int, *, grey: bool) -> Preprocessing:
    """`usual_side` is that of the user's pictures, for a transform that does not resize them."""
    mode = "L" if grey else "RGB"

    def output(picture: Image.Image) -> Array:
        return _as_array(transform, picture.convert(mode))

    shapes = {output(Image.new("RGB", size)).shape for size in ((700, 900), (1000, 640))}
    resizes = len(shapes) == 1
    side = shapes.pop()[1] if resizes else usual_side
    black, white = (output(Image.new("RGB", (side, side), shade)) for shade in ("black", "white"))
    if black.shape not in ((1, side, side), (3, side, side)):
        raise OpenSetError(
            "the transform must give a square picture of one size, with one or three channels; "
            f"it gives {' x '.join(map(str, black.shape))}"
        )
    low, span = (values[:, side // 2, side // 2, None, None] for values in (black, white - black))
    if not (span > 0).all():
        raise _too_unusual()

    scale = 1.4 * max(side, 24)
    sizes = [(int(scale * w), int(scale * h)) for w, h in _SHAPES] if resizes else [(side, side)]
    pictures = [_test_picture(size).convert(mode) for size in sizes]
    if not all(np.array_equal(output(one), output(one)) for one in pictures * 4):
        raise OpenSetError("the transform is random; give the one that you evaluate with")
    wanted = [255 * (output(picture) - low) / span for picture in pictures]
    resizing = _closest_resizing(pictures, wanted, side)
    if not resizes:
        log.info("The transform does not resize, so the size is that of the data's pictures.")
        resizing = Resizing(side, False, _FILTERS[0], grey=resizing.grey)

    mean, std = (
        tuple(round(float(v), 6) + 0.0 for v in part.flat) for part in (-low / span, 1 / span)
    )
    # Each of these would change an answer that the classifier gives.
    return Preprocessing(
        side, mean, std, rejects_blank=False, colour_managed=False, resizing=resizing
    )


def _closest_resizing(pictures: list[Image.Image], wanted: list[Array], size: int) -> Resizing:
    def error(resizing: Resizing, count: int = len(pictures)) -> float:
        squares = (np.asarray(resizing.apply(one, size)) for one in pictures[:count])
        pairs = zip(squares, wanted, strict=False)
        return float(
            np.mean([np.abs(ours.transpose(2, 0, 1) - theirs).mean() for ours, theirs in pairs])
        )

    def best(candidates: Iterable[Resizing], count: int) -> list[Resizing]:
        return sorted(candidates, key=lambda one: error(one, count))[:3]

    channels = wanted[0] - wanted[0][:1]
    plain = Resizing(size, False, _FILTERS[0], grey=bool(np.abs(channels).max() < 1))
    sides = range(size, int(_LARGEST_MARGIN * size) + 1)
    near = best(
        (replace(plain, side=s, keeps_shape=k) for s, k in product(sides, (False, True))), 1
    )
    finer = product(near, _FILTERS, (False, True))
    closest = best((replace(one, filter=f, rounds_down=r) for one, f, r in finer), len(pictures))[0]
    if error(closest) > _TOLERANCE:
        raise _too_unusual()
    return closest


def _test_picture(size: tuple[int, int]) -> Image.Image:
    """Its blotches show a shift, and its grain a filter. It is too dull for a filter to clip."""
    rng = np.random.default_rng(size)
    blotches = Image.fromarray(rng.integers(70, 186, (12, 12, 3), np.uint8)).resize(size)
    grain = rng.integers(-30, 31, (size[1], size[0], 3))
    return Image.fromarray((np.asarray(blotches) + grain).clip(0, 255).astype(np.uint8))


def _as_array(transform: Transform, picture: Image.Image) -> Array:
    """Channels first. A processor of transformers gives a batch in a mapping."""
    try:
        result = transform(picture)
    except (TypeError, ValueError, RuntimeError, KeyError, AttributeError) as error:
        raise OpenSetError(f"the transform fails on a PIL image: {error}") from error
    result = result["pixel_values"][0] if isinstance(result, Mapping) else result
    if not isinstance(result, torch.Tensor | np.ndarray) or result.ndim not in (3, 4):
        raise OpenSetError("the transform must end in a tensor, as it does after ToTensor()")
    return np.asarray(torch.as_tensor(result).double().reshape(result.shape[-3:]))


def _too_unusual() -> OpenSetError:
    return OpenSetError(
        "a model file could not repeat this transform. It can convert to grey, resize as Pillow "
        "and torchvision do, cut out the centre, and normalise each channel. Put any other step "
        "into the network"
    )
