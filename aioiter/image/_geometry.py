"""Which part of an image becomes the output: resize, warp, pad, crop, and resize again."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from aioiter._core.arrays import Array
from aioiter.image import _boxes
from aioiter.image._boxes import Box

CROPS = ("center", "random", "random_resized", "around_boxes", "stretch")
_METHODS = {
    "nearest": cv2.INTER_NEAREST,
    "linear": cv2.INTER_LINEAR,
    "cubic": cv2.INTER_CUBIC,
    "area": cv2.INTER_AREA,
    "lanczos": cv2.INTER_LANCZOS4,
}
INTERPOLATIONS = (*_METHODS, "auto", "random")
_ATTEMPTS = 10
_ATTEMPTS_AROUND_BOXES = 50
_MIN_VISIBLE = 0.3
_FILTER_REACH = 5  # No interpolation looks at more rows on either side.


class Warp(NamedTuple):
    """An affine map from the (x, y) of an image's pixels to those of a new image of this (height, width)."""

    matrix: Array
    size: tuple[int, int]

    def apply(self, image: Array, interpolation: str, fill: float) -> Array:
        method = _METHODS[_resolved(interpolation, image, self.size)]
        warped = cv2.warpAffine(image, self.matrix, self.size[::-1], flags=method, borderValue=(fill,) * 4)
        return warped.reshape(*self.size, *image.shape[2:])


def rotation(height: int, width: int, degrees: float, zoom: float = 1) -> Warp:
    """Anticlockwise about the centre, into an image of the same size."""
    return Warp(cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), degrees, zoom), (height, width))


class Placement(NamedTuple):
    """One image's way to the output."""

    resized: tuple[int, int]
    warp: Warp | None
    padding: int
    canvas: tuple[int, int]  # The padded image, enlarged if it would not cover the crop.
    crop: Box
    size: tuple[int, int]
    interpolation: str

    def rows_needed(self, height: int) -> int:
        """How many of the source's rows the output depends on."""
        if self.canvas != self.resized or self.warp:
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
        if self.padding or self.warp:  # Both are counted in the source's pixels.
            return height, width, self
        crop = Box(*(value // factor for value in self.crop))
        return *smaller, self._replace(resized=smaller, canvas=smaller, crop=crop)

    def render(self, image: Array, fill: int, into: Array) -> None:
        image = resize(image, self.resized, self.interpolation)
        if self.warp:
            image = self.warp.apply(image, self.interpolation, fill)
        if self.padding:
            image = bordered(image, (self.padding,) * 4, (fill,) * 4)
        if image.shape[:2] != self.canvas:
            # First for the height and then for the width, which gives the same pixels as MXNet.
            interpolation = _resolved(self.interpolation, image, self.size)
            for size in _covering(image.shape[0], image.shape[1], self.size):
                image = resize(image, size, interpolation)
        image = _boxes.cut_out(image, self.crop)
        if image.shape[:2] == self.size:
            into[:] = image
        else:
            resize(image, self.size, self.interpolation, into)

    def move_mask(self, mask: Array, fill: int, mirror: bool) -> Array:
        """Each pixel of the result is the mask's nearest one. Indices are moved, so any type stays exact."""
        numbers = np.arange(mask.shape[0] * mask.shape[1], dtype=np.int32).reshape(mask.shape[:2])
        numbers = _nearest(numbers, self.resized)
        if self.warp:
            numbers = self.warp.apply(numbers.astype(np.float64), "nearest", -1).astype(np.int32)
        numbers = _nearest(np.pad(numbers, self.padding, constant_values=-1), self.canvas)
        numbers = _nearest(_boxes.cut_out(numbers, self.crop), self.size)[:, :: -1 if mirror else 1]
        moved: Array = mask.reshape(-1, *mask.shape[2:])[numbers]
        if self.warp or self.padding:
            moved[numbers < 0] = fill
        return moved

    def move_boxes(self, objects: Array, mirror: bool) -> Array:
        """The objects, clipped to the crop. Those that are lost become filler, at the end."""
        padded = _on_padded_image(objects, self.resized, self.warp, self.padding)
        moved = _boxes.crop_boxes(padded, self.canvas, self.crop)
        moved = _boxes.mirror_boxes(moved) if mirror else moved
        kept = moved[_boxes.has_area(moved)]
        moved[: len(kept)], moved[len(kept) :] = kept, -1
        return moved


def _nearest(plane: Array, size: tuple[int, int]) -> Array:
    """Resize by the pixels' centres, as the smooth interpolations do. OpenCV's "nearest" is half a pixel off."""
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(plane.shape, size, strict=True))
    return plane if plane.shape == size else plane[rows[:, None], columns]


def _on_padded_image(objects: Array, size: tuple[int, int], warp: Warp | None, padding: int) -> Array:
    if warp:
        objects, size = _boxes.warp_boxes(objects, size, *warp), warp.size
    if not padding:
        return objects
    return _boxes.crop_boxes(objects, size, Box(-padding, -padding, size[0] + 2 * padding, size[1] + 2 * padding))


def bordered(image: Array, sides: Sequence[int], colour: Sequence[float], kind: int = cv2.BORDER_CONSTANT) -> Array:
    """`sides` is the border's width at the top, bottom, left and right."""
    top, bottom, left, right = sides
    result = cv2.copyMakeBorder(image, top, bottom, left, right, kind, value=tuple(colour))
    return result.reshape(*result.shape[:2], *image.shape[2:])


def within(image: Array, window: Box, colour: Sequence[float]) -> Array:
    """The image on a background that fills a window around it."""
    below, beside = window.top + window.height - image.shape[0], window.left + window.width - image.shape[1]
    return bordered(image, (-window.top, below, -window.left, beside), colour)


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
    if change == 2:  # Both sides grow.
        return "cubic"
    return "area" if change == -2 else "linear"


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


def around(height: int, width: int, size: tuple[int, int], rng: np.random.Generator) -> Box:
    """A window of this size that holds the whole image, anywhere in it."""
    place = anywhere(*size, (height, width), rng)
    return Box(-place.top, -place.left, *size)


def window_of(height: int, width: int, share: float, ratio: float, rng: np.random.Generator) -> Box | None:
    """A window anywhere, with this share of the area and this ratio of width to height. None if that does not fit."""
    pixels = height * width * share
    size = round(math.sqrt(pixels / ratio)), round(math.sqrt(pixels * ratio))
    return anywhere(height, width, size, rng) if 0 < size[0] <= height and 0 < size[1] <= width else None


def random_window(
    height: int, width: int, area: tuple[float, float], aspect: tuple[float, float], rng: np.random.Generator
) -> Box | None:
    """A share of the area, with a log-uniform ratio of width to height. None if several draws do not fit."""
    for _ in range(_ATTEMPTS):
        share = area[0] + (area[1] - area[0]) * rng.random()
        if window := window_of(height, width, share, aspect[0] * (aspect[1] / aspect[0]) ** rng.random(), rng):
            return window
    return None


def _below(limit: int, rng: np.random.Generator) -> int:
    return int(rng.random() * limit)  # `integers` is several times slower.


@dataclass(frozen=True)
class Geometry:
    """Draws each image's placement. A subclass may draw its own `warp` and `window`."""

    size: tuple[int, int] | None
    resize: int | None
    rotation: float
    padding: int
    crop: str
    area: tuple[float, float]
    aspect: tuple[float, float]
    interpolation: str

    @property
    def is_random(self) -> bool:
        return bool(self.rotation) or self.crop not in ("center", "stretch") or self.interpolation == "random"

    def leaves_alone(self, height: int, width: int) -> bool:
        untouched = not (self.resize or self.rotation or self.padding) and self.crop in ("center", "random", "stretch")
        return untouched and self.size in (None, (height, width))

    def place(self, height: int, width: int, objects: Array | None, rng: np.random.Generator) -> Placement:
        resized = (height, width) if self.resize is None else with_shorter_side(height, width, self.resize)
        warp = self.warp(*resized, rng)
        height, width = (side + 2 * self.padding for side in (warp.size if warp else resized))
        size = self.size or (height, width)
        crop: Box | None
        if self.crop == "around_boxes" and objects is not None and _boxes.has_area(objects).any():
            crop = self._window_around(_on_padded_image(objects, resized, warp, self.padding), height, width, rng)
        elif not (crop := self.window(height, width, rng)):
            height, width = _covering(height, width, size)[-1]
            crop = centred(height, width, size) if self.crop == "center" else anywhere(height, width, size, rng)
        interpolation = pick_interpolation(self.interpolation, rng)
        return Placement(resized, warp, self.padding, (height, width), crop, size, interpolation)

    def warp(self, height: int, width: int, rng: np.random.Generator) -> Warp | None:
        return rotation(height, width, rng.uniform(-self.rotation, self.rotation)) if self.rotation else None

    def window(self, height: int, width: int, rng: np.random.Generator) -> Box | None:
        """The part that is resized to the output. With None, a part of the output's own size is cut out."""
        if self.crop in ("center", "random"):
            return None
        if self.crop == "stretch":
            return Box(0, 0, height, width)
        if window := random_window(height, width, self.area, self.aspect, rng):
            return window
        narrowest, widest = self.aspect
        return centred(
            height, width, (min(height, max(round(width / narrowest), 1)), min(width, max(round(height * widest), 1)))
        )

    def _window_around(self, objects: Array, height: int, width: int, rng: np.random.Generator) -> Box:
        drawn = (random_window(height, width, self.area, self.aspect, rng) for _ in range(_ATTEMPTS_AROUND_BOXES))
        window = _boxes.window_on_objects(objects, (height, width), filter(None, drawn), _MIN_VISIBLE)
        return window or Box(0, 0, height, width)
