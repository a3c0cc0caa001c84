"""Colour jitter and lighting noise. All but the shifts in HLS are affine in RGB, so together they take one pass."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from aioiter._core.arrays import Array

# NTSC's map from RGB to brightness and two axes of colour, in whose plane a change of hue is a rotation.
_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
_LUMA, _FROM_YIQ = _YIQ[0], np.linalg.inv(_YIQ)
_HLS_LIMITS = 180, 255, 255
# The principal components of ImageNet's pixels in 0-255, as used for AlexNet's lighting noise.
EIGENVALUES = np.array([55.46, 4.794, 1.148])
EIGENVECTORS = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])


@dataclass(frozen=True)
class Colour:
    """How far each factor may be from 1. `hue` is in whole turns, and `lighting` is a standard deviation."""

    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    hue: float = 0
    lighting: float = 0

    def __bool__(self) -> bool:
        return any((self.brightness, self.contrast, self.saturation, self.hue, self.lighting))

    def apply(self, image: Array, rng: np.random.Generator) -> None:
        """In place, on (height, width, channels). In uint8 the result is rounded and clipped."""
        channels = image.shape[2]
        luma = _LUMA if channels == 3 else np.ones(1)
        brightness, contrast, saturation = (
            1 + reach * (2 * rng.random() - 1) for reach in (self.brightness, self.contrast, self.saturation)
        )
        matrix = brightness * contrast * (saturation * np.eye(channels) + (1 - saturation) * luma)
        if self.hue and channels == 3:
            matrix = _hue_matrix(rng.uniform(-self.hue, self.hue)) @ matrix
        shift = np.zeros(channels)
        if self.contrast:
            shift += brightness * (1 - contrast) * (luma @ cv2.mean(image)[:channels])
        if self.lighting:
            noise = lighting_noise(self.lighting, EIGENVALUES, EIGENVECTORS, rng)
            shift += noise if channels == 3 else _LUMA @ noise
        cv2.transform(image, np.column_stack([matrix, shift]), image)


def _hue_matrix(turns: float) -> Array:
    cos, sin = math.cos(math.tau * turns), math.sin(math.tau * turns)
    matrix: Array = _FROM_YIQ @ np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]]) @ _YIQ
    return matrix


def lighting_noise(deviation: float, eigenvalues: Array, eigenvectors: Array, rng: np.random.Generator) -> Array:
    """An amount to add to each channel."""
    return eigenvectors @ (eigenvalues * rng.normal(0, deviation, 3))


def shifted_in_hls(image: Array, shifts: Sequence[int]) -> Array:
    """A uint8 RGB image, with these added to its hue (0 to 180), lightness and saturation. Each stops at its ends."""
    table = np.clip(np.arange(256)[:, None, None] + shifts, 0, _HLS_LIMITS).astype(np.uint8)
    return cv2.cvtColor(cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HLS), table), cv2.COLOR_HLS2RGB)
