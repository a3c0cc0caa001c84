"""Which part of an image becomes the output: resize, pad, crop, and resize again."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from aioiter._core.arrays import Array

CROPS = ("center", "random", "random_resized", "stretch")
_METHODS = {
    "nearest": cv2.INTER_NEAREST,
    "linear": cv2.INTER_LINEAR,
    "cubic": cv2.INTER_CUBIC,
    "area": cv2.INTER_AREA,
    "lanczos": cv2.INTER_LANCZOS4,
}
INTERPOLATIONS = (*_METHODS, "auto", "random")
_ATTEMPTS = 10
_FILTER_REACH = 5  # the rows on either side that any interpolation looks at


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int


class Placement(NamedTuple):
    """One image's way to the output."""

    resized: tuple[int, int]
    padding: int
    canvas: tuple[int, int]  # the padded image, enlarged if it would not cover the crop
    crop: Box
    size: tuple[int, int]
    interpolation: str

    def rows_needed(self, height: int) -> int:
        """How many of the source's rows the output depends on."""
        if self.canvas != self.resized:
            return height
        bottom = self.crop.top + self.crop.height
        return bottom if self.resized[0] == height else (bottom + 1) * height // self.resized[0] + _FILTER_REACH

    def reduced(self, height: int, width: int) -> tuple[int, int, Placement]:
        """The smallest size that a JPEG decoder offers without loss of detail, and the placement to go with it."""
        resizes = self.resized != (height, width)
        spare = min(self.crop.height // self.size[0], self.crop.width // self.size[1])
        if resizes:
            spare = min(height // self.resized[0], width // self.resized[1])
        factor = next((each for each in (8, 4, 2) if each <= spare and min(height, width) >= 8 * each), 1)
        smaller = -(-height // factor), -(-width // factor)
        if resizes or factor == 1:
            return *smaller, self
        if self.padding:  # which is counted in the source's pixels
            return height, width, self
        crop = Box(*(value // factor for value in self.crop))
        return *smaller, self._replace(resized=smaller, canvas=smaller, crop=crop)

    def render(self, image: Array, fill: int, into: Array) -> None:
        image = resize(image, self.resized, self.interpolation)
        if self.padding:
            image = np.pad(image, [(self.padding,) * 2] * 2 + [(0, 0)], constant_values=fill)
        if image.shape[:2] != self.canvas:
            # First for the height and then for the width, which gives the same pixels as MXNet.
            interpolation = _resolved(self.interpolation, image, self.size)
            for size in _covering(image.shape[0], image.shape[1], self.size):
                image = resize(image, size, interpolation)
        top, left, height, width = self.crop
        image = image[top : top + height, left : left + width]
        if (height, width) == self.size:
            into[:] = image
        else:
            resize(image, self.size, self.interpolation, into)

    def move_boxes(self, objects: Array, mirror: bool) -> Array:
        """Rows of `[class, xmin, ymin, xmax, ymax, ...]` in fractions, clipped to the crop. Lost ones are removed."""
        # The crop, in the pixels of the resized image before it was padded and enlarged.
        zoom = [(side + 2 * self.padding) / canvas for side, canvas in zip(self.resized, self.canvas, strict=True)]
        window = np.multiply(self.crop, zoom * 2) - (self.padding, self.padding, 0, 0)
        moved = crop_boxes(objects, self.resized, window)
        moved = mirror_boxes(moved) if mirror else moved
        kept = moved[(moved[:, 3] > moved[:, 1]) & (moved[:, 4] > moved[:, 2])]
        moved[: len(kept)], moved[len(kept) :] = kept, -1
        return moved


def crop_boxes(objects: Array, size: tuple[int, int], window: Box | Array) -> Array:
    """Boxes in fractions of an image of this size, as fractions of a window in it."""
    moved = objects.copy()
    for axis, columns in (0, slice(2, 5, 2)), (1, slice(1, 4, 2)):
        pixels = objects[:, columns].astype(np.float64) * size[axis]
        moved[:, columns] = np.clip((pixels - window[axis]) / window[axis + 2], 0, 1)
    return moved


def mirror_boxes(objects: Array) -> Array:
    moved = objects.copy()
    moved[:, [1, 3]] = 1 - objects[:, [3, 1]]
    return moved


def resize(image: Array, size: tuple[int, int], interpolation: str, into: Array | None = None) -> Array:
    height, width = size
    if image.shape[:2] == size and into is None:
        return image
    resized = cv2.resize(image, (width, height), into, interpolation=_METHODS[_resolved(interpolation, image, size)])
    return resized.reshape(height, width, *image.shape[2:])


def _resolved(interpolation: str, image: Array, size: tuple[int, int]) -> str:
    if interpolation != "auto":
        return interpolation
    change = np.sign(np.subtract(size, image.shape[:2])).sum()
    return "cubic" if change == 2 else "area" if change == -2 else "linear"


def _covering(height: int, width: int, size: tuple[int, int]) -> list[tuple[int, int]]:
    """An image's size once it is high enough, and then once it is wide enough too."""
    high = (size[0], width * size[0] // height) if height < size[0] else (height, width)
    return [high, (high[0] * size[1] // high[1], size[1]) if high[1] < size[1] else high]


def pick_interpolation(interpolation: str, rng: np.random.Generator) -> str:
    return list(_METHODS)[_below(len(_METHODS), rng)] if interpolation == "random" else interpolation


def with_shorter_side(height: int, width: int, side: int) -> tuple[int, int]:
    return (side * height // width, side) if height > width else (side, side * width // height)


def centred(height: int, width: int, size: tuple[int, int]) -> Box:
    return Box((height - size[0]) // 2, (width - size[1]) // 2, *size)


def anywhere(height: int, width: int, size: tuple[int, int], rng: np.random.Generator) -> Box:
    return Box(_below(height - size[0] + 1, rng), _below(width - size[1] + 1, rng), *size)


def random_window(
    height: int, width: int, area: tuple[float, float], aspect: tuple[float, float], rng: np.random.Generator
) -> Box:
    """A share of the area, with a log-uniform ratio of width to height. If none fits, the middle."""
    for _ in range(_ATTEMPTS):
        pixels = height * width * (area[0] + (area[1] - area[0]) * rng.random())
        ratio = aspect[0] * (aspect[1] / aspect[0]) ** rng.random()
        size = round(math.sqrt(pixels / ratio)), round(math.sqrt(pixels * ratio))
        if 0 < size[0] <= height and 0 < size[1] <= width:
            return anywhere(height, width, size, rng)
    size = min(height, max(round(width / aspect[0]), 1)), min(width, max(round(height * aspect[1]), 1))
    return centred(height, width, size)


def _below(limit: int, rng: np.random.Generator) -> int:
    return int(rng.random() * limit)  # `integers` is several times slower


@dataclass(frozen=True)
class Geometry:
    size: tuple[int, int] | None
    resize: int | None
    padding: int
    crop: str
    area: tuple[float, float]
    aspect: tuple[float, float]
    interpolation: str

    def leaves_alone(self, height: int, width: int) -> bool:
        untouched = self.resize is None and not self.padding and self.crop != "random_resized"
        return untouched and self.size in (None, (height, width))

    def place(self, height: int, width: int, rng: np.random.Generator) -> Placement:
        resized = (height, width) if self.resize is None else with_shorter_side(height, width, self.resize)
        height, width = (side + 2 * self.padding for side in resized)
        size = self.size or (height, width)
        if self.crop == "stretch":
            crop = Box(0, 0, height, width)
        elif self.crop == "random_resized":
            crop = random_window(height, width, self.area, self.aspect, rng)
        else:
            height, width = _covering(height, width, size)[-1]
            crop = centred(height, width, size) if self.crop == "center" else anywhere(height, width, size, rng)
        return Placement(
            resized, self.padding, (height, width), crop, size, pick_interpolation(self.interpolation, rng)
        )
