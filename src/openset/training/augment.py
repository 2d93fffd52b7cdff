"""Random changes to a whole batch at once, on the device that holds it."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from openset.config.options import AugmentOptions


def augment(images: Tensor, options: AugmentOptions) -> Tensor:
    """`images` is batch x 3 x size x size, from 0 to 1."""
    # Half precision would misplace the sampling grid.
    with torch.autocast(images.device.type, enabled=False):
        if options.flip:
            flipped = _uniform(images, 1)[..., None, None, None] < 0
            images = torch.where(flipped, images.flip(3), images)
        if options.shift or options.zoom or options.rotate:
            images = _move(images, options)
        if options.light:
            images = _relight(images, options.light)
        if options.erase:
            images = _erase(images, options.erase)
        if options.specks:
            images = _speckle(images, options.specks)
    return images


def _uniform(images: Tensor, limit: float) -> Tensor:
    """One number per image, from -limit to limit."""
    return (2 * torch.rand(len(images), device=images.device) - 1) * limit


def _move(images: Tensor, options: AugmentOptions) -> Tensor:
    angle = _uniform(images, math.radians(options.rotate))
    scale = 1 + _uniform(images, options.zoom)
    cos, sin = scale * angle.cos(), scale * angle.sin()
    # Whole pixels, so that a shift alone does not blur.
    size = images.shape[-1]
    x, y = (_uniform(images, options.shift * size).round() * 2 / size for _ in range(2))
    matrices = torch.stack([cos, -sin, x, sin, cos, y], dim=1).view(-1, 2, 3)
    grid = functional.affine_grid(matrices, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def _relight(images: Tensor, strength: float) -> Tensor:
    brightness, contrast = (1 + _uniform(images, strength).view(-1, 1, 1, 1) for _ in range(2))
    mean = images.mean(dim=(1, 2, 3), keepdim=True)
    return (((images - mean) * contrast + mean) * brightness).clamp(0, 1)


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
