"""Random changes to a whole batch at once, on the device that holds it.

Nothing here reads a value back from the device or branches on one, so a CUDA graph can hold it.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

# At full `light` and `colour`. These, and the shares, were chosen on CIFAR-10's training images.
_BRIGHTNESS = 0.8  # of the change in contrast
_SATURATION, _HUE, _GREY_SHARE = 0.7, 0.5, 0.12
_MAX_SHEAR = 0.4
# Most images stay near what the model will meet, and a few are changed a lot.
_WARPED_SHARE, _RECOLOURED_SHARE = 0.3, 0.7


@dataclass(frozen=True)
class Augmentation:
    """The config's `augment` section, with nothing left open."""

    shift: float = 0
    zoom: float = 0
    rotate: float = 0
    flip: bool = False
    light: float = 0
    colour: float = 0
    erase: float = 0
    specks: int = 0
    turns: float = 0  # applied by an auxiliary task, since a turn changes the label too


def augment(images: Tensor, changes: Augmentation) -> Tensor:
    """`images` is batch x 3 x size x size, from 0 to 1."""
    # Half precision would misplace the sampling grid.
    with torch.autocast(images.device.type, enabled=False):
        if changes.flip or changes.shift or changes.zoom or changes.rotate:
            images = _warp(images, changes)
        if changes.light or changes.colour:
            images = _recolour(images, changes.light, changes.colour)
        if changes.erase:
            images = _erase(images, changes.erase)
        if changes.specks:
            images = _speckle(images, changes.specks)
    return images


def _uniform(images: Tensor, limit: float) -> Tensor:
    """One number per image, from -limit to limit."""
    return (2 * torch.rand(len(images), device=images.device) - 1) * limit


def _some(images: Tensor, share: float) -> Tensor:
    """A mask of about that share of the images."""
    return torch.rand(len(images), device=images.device) < share


def _warp(images: Tensor, changes: Augmentation) -> Tensor:
    """Mirror, turn, zoom, shear and shift, in one resampling."""
    radians, size = math.radians(changes.rotate), images.shape[-1]
    angle, growth, shear = (
        _uniform(images, limit) * _some(images, _WARPED_SHARE)
        for limit in (radians, changes.zoom, min(radians, _MAX_SHEAR))
    )
    cos, sin = (1 + growth) * angle.cos(), (1 + growth) * angle.sin()
    side = 1 - 2 * _some(images, changes.flip / 2).float()
    # Whole pixels, so that a shift alone does not blur.
    reach = round(changes.shift * size) + 0.49
    x, y = (_uniform(images, reach).round() * 2 / size for _ in range(2))
    matrices = torch.stack([side * cos, side * (shear - sin), x, sin, cos, y], dim=1).view(-1, 2, 3)
    grid = functional.affine_grid(matrices, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def _recolour(images: Tensor, light: float, colour: float) -> Tensor:
    """Contrast, brightness, saturation and hue. Together they are one affine map of each pixel."""
    chosen = _some(images, _RECOLOURED_SHARE)
    contrast, brightness, saturation, hue = (
        (_uniform(images, limit) * chosen).view(-1, 1, 1)
        for limit in (light, _BRIGHTNESS * light, _SATURATION * colour, _HUE * colour)
    )
    saturation = (1 + saturation) * ~_some(images, _GREY_SHARE * colour).view(-1, 1, 1)
    # A change of hue is a rotation about the grey axis.
    same = torch.eye(3, device=images.device)
    across = (same.roll(1, 0) - same.roll(-1, 0)) / math.sqrt(3)
    tint = 1 / 3 + saturation * (hue.cos() * (same - 1 / 3) + hue.sin() * across)
    pixels = images.flatten(2)
    offset = -contrast * (1 + brightness) * pixels.mean(dim=(1, 2), keepdim=True)
    changed = torch.baddbmm(offset, (1 + contrast) * (1 + brightness) * tint, pixels)
    return changed.clamp_(0, 1).view(images.shape)


def _speckle(images: Tensor, count: int) -> Tensor:
    """Set up to `count` single pixels as far from their value as can be, as dust and noise do."""
    pixels = images.flatten(2)
    places = torch.randint(pixels.shape[2], (len(images), 1, count), device=images.device)
    places = places.expand(-1, pixels.shape[1], -1)
    values = pixels.gather(2, places)
    changed = torch.where(torch.rand_like(values[:, :1]) < 0.5, (values < 0.5).float(), values)
    return pixels.scatter(2, places, changed).view(images.shape)


def _erase(images: Tensor, side: float) -> Tensor:
    """Grey out one square, `side` of the image wide."""
    position = torch.linspace(-1, 1, images.shape[-1], device=images.device)
    rows, columns = ((position - _uniform(images, 1)[:, None]).abs() < side for _ in range(2))
    return images.masked_fill((rows[:, :, None] & columns[:, None, :])[:, None], 0.5)
