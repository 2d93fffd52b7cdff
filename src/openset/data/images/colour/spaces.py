"""Colour spaces, and those that are given by primaries and a transfer function, such as HDR.

The numbers are the code points of ITU-T H.273, which AVIF, HEIC and PNG use. PQ and HLG are as in
ITU-R BT.2100. Their reference white of 203 cd/m² (BT.2408) becomes white.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
from PIL import Image

from openset.data.sample import Array

# x and y of white, red, green and blue, in the order of PNG's `cHRM` chunk.
Chromaticities = tuple[float, ...]
_D65, _ILLUMINANT_C = (0.3127, 0.329), (0.31, 0.316)
_P3 = 0.68, 0.32, 0.265, 0.69, 0.15, 0.06
_SMPTE_170 = *_D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07
SRGB = *_D65, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06
ADOBE_RGB, ADOBE_GAMMA = (*_D65, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06), 563 / 256
_PRIMARIES: dict[int, Chromaticities] = {
    4: (*_ILLUMINANT_C, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08),
    5: (*_D65, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06),
    6: _SMPTE_170,
    7: _SMPTE_170,
    8: (*_ILLUMINANT_C, 0.681, 0.319, 0.243, 0.692, 0.145, 0.049),
    9: (*_D65, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, *_P3),
    12: (*_D65, *_P3),
    22: (*_D65, 0.63, 0.34, 0.295, 0.605, 0.155, 0.077),
}
_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)
_REFERENCE_WHITE = 203
_HLG_PEAK, _HLG_SYSTEM_GAMMA = 1000, 1.2
_BT2020_LUMINANCE = np.array([0.2627, 0.678, 0.0593], np.float32)
# Many programs write a gamma of 2.2 and rounded chromaticities where they mean sRGB.
_SRGB_GAMMA, _GAMMA_TOLERANCE, _CHROMATICITY_TOLERANCE = 2.2, 0.05, 0.002
_CACHED = 16


class ColourSpace(ABC):
    """A space other than sRGB. A picture in sRGB has None, and so keeps its exact pixels."""

    name: str  # differs between spaces, so that it can join a picture's hash
    is_absolute = False  # whether the values stand for fixed amounts of light, as in HDR

    @abstractmethod
    def convert_values(self, values: Array) -> Array:
        """Converts height x width x 1 or 3 floats between 0 and 1 to sRGB, in the same form."""

    def convert(self, picture: Image.Image) -> Image.Image:
        """Converts an 8-bit picture to sRGB, and drops its alpha."""
        values = np.asarray(picture.convert("RGB"), np.float32) / 255
        return Image.fromarray(np.rint(255 * self.convert_values(values)).astype(np.uint8))


def _from_srgb(signal: Array) -> Array:
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _to_srgb(light: Array) -> Array:
    return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def _from_gamma(gamma: float, signal: Array) -> Array:
    return signal**gamma


def _from_pq(signal: Array) -> Array:
    power = signal ** (32 / 2523)
    share = np.maximum(power - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * power)
    return np.asarray(share ** (8192 / 1305) * (10_000 / _REFERENCE_WHITE))


def _from_hlg(signal: Array) -> Array:
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, bright)
    gain = (scene @ _BT2020_LUMINANCE)[..., None] ** (_HLG_SYSTEM_GAMMA - 1)
    return np.asarray(scene * gain * (_HLG_PEAK / _REFERENCE_WHITE))


# Other curves are read as sRGB's, which is also how viewers show the curve of BT.709 and BT.2020.
_TRANSFERS: dict[int, Callable[[Array], Array]] = {
    5: partial(_from_gamma, 2.8),
    8: partial(_from_gamma, 1.0),
    16: _from_pq,
    18: _from_hlg,
}


class _ParametricSpace(ColourSpace):
    def __init__(
        self, primaries: Chromaticities, to_light: Callable[[Array], Array], is_full_range: bool
    ) -> None:
        self._to_light, self._is_full_range = to_light, is_full_range
        self._matrix = np.linalg.solve(_to_cones(SRGB), _to_cones(primaries)).T.astype(np.float32)
        self.is_absolute = to_light in (_from_pq, _from_hlg)
        self.name = repr((primaries, f"{to_light(np.full(3, 0.5))[0]:.4g}", is_full_range))

    def convert_values(self, values: Array) -> Array:
        signal = np.broadcast_to(values, (*values.shape[:2], 3))
        if not self._is_full_range:
            signal = ((255 * signal - 16) / 219).clip(0, 1)
        light = np.maximum(self._to_light(signal) @ self._matrix, 0)
        if self.is_absolute:  # a highlight is dimmed until it fits, and so keeps its hue
            light /= np.maximum(light.max(axis=2, keepdims=True), 1)
        return _to_srgb(np.minimum(light, 1))[..., : values.shape[-1]]


@lru_cache(_CACHED)
def from_code_points(
    primaries: int, transfer: int, is_full_range: bool = True
) -> ColourSpace | None:
    if primaries not in _PRIMARIES and transfer not in _TRANSFERS and is_full_range:
        return None
    to_light = _TRANSFERS.get(transfer, _from_srgb)
    return _ParametricSpace(_PRIMARIES.get(primaries, SRGB), to_light, is_full_range)


@lru_cache(_CACHED)
def from_gamma(primaries: Chromaticities | None, gamma: float | None) -> ColourSpace | None:
    """Missing or invalid values are taken from sRGB."""
    primaries = primaries if primaries and _are_valid(primaries) else SRGB
    if gamma and abs(gamma - _SRGB_GAMMA) > _GAMMA_TOLERANCE:
        return _ParametricSpace(primaries, partial(_from_gamma, gamma), True)
    if np.allclose(primaries, SRGB, rtol=0, atol=_CHROMATICITY_TOLERANCE):
        return None
    return _ParametricSpace(primaries, partial(_from_gamma, gamma) if gamma else _from_srgb, True)


def _are_valid(primaries: Chromaticities) -> bool:
    """Whether white lies inside the triangle of red, green and blue."""
    if len(primaries) != len(SRGB):
        return False
    white, corners = _as_xyz(primaries)
    return bool(np.linalg.det(corners) and (np.linalg.solve(corners, white) > 0).all())


def _as_xyz(primaries: Chromaticities) -> tuple[Array, Array]:
    x, y = np.reshape(primaries, (4, 2)).T
    xyz = np.stack([x, y, 1 - x - y])
    return xyz[:, 0], xyz[:, 1:]


def _to_cones(primaries: Chromaticities) -> Array:
    """From linear RGB to the responses of an eye that has adapted to its white."""
    white, corners = _as_xyz(primaries)
    to_xyz = corners * np.linalg.solve(corners, white)
    return np.asarray(_BRADFORD @ to_xyz / (_BRADFORD @ white)[:, None])
