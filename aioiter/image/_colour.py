"""Colour jitter and lighting noise. All are affine in RGB, so together they take one pass."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from aioiter._core.arrays import Array

_LUMA = np.array([0.299, 0.587, 0.114])
# The principal components of ImageNet's pixels in 0-255, as used for AlexNet's lighting noise.
_EIGENVALUES = np.array([55.46, 4.794, 1.148])
_EIGENVECTORS = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])


@dataclass(frozen=True)
class Colour:
    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    lighting: float = 0

    def __bool__(self) -> bool:
        return any((self.brightness, self.contrast, self.saturation, self.lighting))

    def apply(self, image: Array, rng: np.random.Generator) -> None:
        """In place, on (height, width, channels). In uint8 the result is rounded and clipped."""
        channels = image.shape[2]
        luma = _LUMA if channels == 3 else np.ones(1)
        brightness, contrast, saturation = (
            1 + reach * (2 * rng.random() - 1) for reach in (self.brightness, self.contrast, self.saturation)
        )
        matrix = brightness * contrast * (saturation * np.eye(channels) + (1 - saturation) * luma)
        shift = np.zeros(channels)
        if self.contrast:
            shift += brightness * (1 - contrast) * (luma @ cv2.mean(image)[:channels])
        if self.lighting:
            noise = _EIGENVECTORS @ (_EIGENVALUES * rng.normal(0, self.lighting, 3))
            shift += noise if channels == 3 else _LUMA @ noise
        cv2.transform(image, np.column_stack([matrix, shift]), image)
