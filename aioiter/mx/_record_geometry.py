"""`ImageRecordIter`'s warps and crops, drawn as MXNet draws them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from aioiter._core.errors import FormatError
from aioiter.image._boxes import Box
from aioiter.image._geometry import Geometry, Warp, anywhere, centred, window_of

_ATTEMPTS = 10


def between(rng: np.random.Generator, low: float, high: float) -> float:
    return low + (high - low) * rng.random()


@dataclass(frozen=True)
class Affine:
    """The ranges of a warp. With the defaults there is none."""

    angles: tuple[int, ...] = (0,)  # In degrees.
    shear: float = 0
    scale: tuple[float, float] = 1, 1
    ratio: tuple[float, float] = 1, 1  # Of the vertical scale to the horizontal one.
    side: tuple[float, float] = 0, 1e10  # Of the new image.

    def draw(self, height: int, width: int, rng: np.random.Generator) -> Warp:
        angle = math.radians(self.angles[rng.integers(len(self.angles))])
        shear, scale, ratio = (between(rng, *ends) for ends in ((-self.shear, self.shear), self.scale, self.ratio))
        stretch = np.diag([1, ratio]) * 2 * scale / (1 + ratio)
        turn = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
        linear = np.array([[1, shear], [0, 1]]) @ stretch @ turn
        sides = np.clip(np.float32(scale) * np.array([width, height], np.float32), *self.side)
        matrix = np.column_stack([linear, (sides - linear @ [width, height]) / 2])
        return Warp(matrix, (max(int(sides[1]), 1), max(int(sides[0]), 1)))


@dataclass(frozen=True)
class RecordGeometry(Geometry):
    """`area` and `aspect` give a random part that is resized, unless all their ends are 1."""

    affine: Affine
    square: tuple[int, int] | None  # The least and greatest side of a square that is cut out and resized.

    def leaves_alone(self, height: int, width: int) -> bool:
        is_plain = self.affine == Affine() and not self.square and self.area == self.aspect == (1, 1)
        return is_plain and super().leaves_alone(height, width)

    def warp(self, height: int, width: int, rng: np.random.Generator) -> Warp | None:
        return None if self.affine == Affine() else self.affine.draw(height, width, rng)

    def window(self, height: int, width: int, rng: np.random.Generator) -> Box | None:
        if self.square:
            if min(height, width) < self.square[1]:
                raise FormatError(
                    f"the image of {width}x{height} pixels is smaller than max_crop_size={self.square[1]}"
                )
            size = (int(rng.integers(*self.square, endpoint=True)),) * 2
            return centred(height, width, size) if self.crop == "center" else anywhere(height, width, size, rng)
        if self.area == self.aspect == (1, 1):
            return None
        for _ in range(_ATTEMPTS):
            ratio = between(rng, *self.aspect) ** (1 if rng.random() < 0.5 else -1)
            if window := window_of(height, width, between(rng, *self.area), ratio, rng):
                return window
        return None
