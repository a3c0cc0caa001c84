"""`mx.image`'s augmenters for detection, each a function from an image and its objects to the same."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from aioiter._core.arrays import Array
from aioiter.image import _boxes, _geometry
from aioiter.image._colour import Colour
from aioiter.mx import _pixels
from aioiter.mx._array import wrap
from aioiter.mx._augmenters import Described, ForceResizeAug, ResizeAug, colour_steps, mirrored
from aioiter.mx._pixels import current_rng


class DetAugmenter(Described):
    """The base class. A subclass defines `__call__(src, label)`, where `label` has a row for each object."""

    def __call__(self, src: Any, label: Array) -> tuple[Any, Array]:
        raise NotImplementedError("a subclass of DetAugmenter must define __call__(self, src, label)")


@dataclass(eq=False)
class DetBorrowAug(DetAugmenter):
    """An `Augmenter` that leaves the objects where they are."""

    augmenter: Any

    def __call__(self, src: Any, label: Array) -> tuple[Any, Array]:
        return self.augmenter(src), label

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), self.augmenter.dumps()]

    def _parts(self) -> Sequence[Any]:
        return [self.augmenter]


@dataclass(eq=False)
class DetRandomSelectAug(DetAugmenter):
    """One of `aug_list` at random or, with the probability `skip_prob`, none."""

    aug_list: Any
    skip_prob: float = 0

    def __call__(self, src: Any, label: Array) -> tuple[Any, Array]:
        rng, choices = current_rng(), self._parts()
        if not choices or rng.random() < self.skip_prob:
            return src, label
        result: tuple[Any, Array] = choices[int(rng.integers(len(choices)))](src, label)
        return result

    def _parts(self) -> Sequence[Any]:
        return self.aug_list if isinstance(self.aug_list, list | tuple) else [self.aug_list]


@dataclass(eq=False)
class DetHorizontalFlipAug(DetAugmenter):
    """With the probability `p`, mirror the image and its objects."""

    p: float

    def __call__(self, src: Any, label: Array) -> tuple[Any, Array]:
        return (mirrored(src), _boxes.mirror_boxes(label)) if current_rng().random() < self.p else (src, label)


@dataclass(eq=False)
class DetRandomCropAug(DetAugmenter):
    """A window with over `min_object_covered` of each object that it touches, if one is found in `max_attempts`.

    `area_range` bounds its share of the image. Objects of which no more than `min_eject_coverage` is left are dropped.
    """

    min_object_covered: float = 0.1
    aspect_ratio_range: Any = (0.75, 1.33)
    area_range: Any = (0.05, 1.0)
    min_eject_coverage: float = 0.3
    max_attempts: int = 50

    def __call__(self, src: Any, label: Array) -> tuple[Any, Array]:
        rng, size = current_rng(), src.shape[:2]
        sizes = _draw_sizes(size, self.aspect_ratio_range, self.area_range, self.max_attempts, rng, larger=False)
        windows = (_geometry.anywhere(size[0], size[1], each, rng) for each in sizes)
        while window := _boxes.window_on_objects(label, size, windows, self.min_object_covered):
            if (kept := _boxes.visible_shares(label, size, window) > self.min_eject_coverage).any():
                return wrap(_boxes.cut_out(src, window).copy()), _boxes.crop_boxes(label[kept], size, window)
        return src, label


@dataclass(eq=False)
class DetRandomPadAug(DetAugmenter):
    """Put the image anywhere on a background of the colour `pad_val`, whose area is `area_range` times its own."""

    aspect_ratio_range: Any = (0.75, 1.33)
    area_range: Any = (1.0, 3.0)
    max_attempts: int = 50
    pad_val: Any = (128, 128, 128)

    def __call__(self, src: Any, label: Array) -> tuple[Any, Array]:
        rng, size = current_rng(), src.shape[:2]
        sizes = _draw_sizes(size, self.aspect_ratio_range, self.area_range, self.max_attempts, rng, larger=True)
        padded_size = next(sizes, None)
        if padded_size is None:
            return src, label
        window = _geometry.around(size[0], size[1], padded_size, rng)
        colour = np.resize(self.pad_val, 4).tolist()
        return wrap(_geometry.within(np.asarray(src), window, colour)), _boxes.crop_boxes(label, size, window)


def _draw_sizes(
    size: tuple[int, int], aspect: Any, area: Any, attempts: int, rng: np.random.Generator, *, larger: bool
) -> Iterator[tuple[int, int]]:
    """Sizes within the image, or around it. The ratio is uniform, and then the height among those that fit."""
    height, width = size
    areas = np.resize(area, 2) * math.prod(size)
    for _ in range(attempts):
        ratio = rng.uniform(*np.resize(aspect, 2))
        lowest, highest = (round(math.sqrt(pixels / ratio)) for pixels in areas)
        if larger:  # A border is at least 2 pixels in all.
            lowest = max(lowest, height + 2, math.ceil((width + 1.5) / ratio))
        else:
            highest = min(highest, height, int((width + 0.499) / ratio))
        lowest = max(lowest, 1)
        if lowest > highest:
            continue
        new_height = int(rng.integers(lowest, highest + 1))
        new_width = round(new_height * ratio)
        if new_width:
            yield new_height, max(new_width, width) if larger else new_width


def CreateMultiRandCropAugmenter(
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 1.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: Any = 50,
    skip_prob: float = 0,
) -> DetRandomSelectAug:
    """A choice among several `DetRandomCropAug`s. An argument that is a list has a value for each."""
    # One range may be a list too, and is then a flat one.
    ranges = [
        np.reshape(each, (-1, 2)).tolist() if isinstance(each, list) else [each]
        for each in (aspect_ratio_range, area_range)
    ]
    covered, ejected, attempts = (
        np.ravel(each).tolist() for each in (min_object_covered, min_eject_coverage, max_attempts)
    )
    columns = [covered, *ranges, ejected, attempts]
    count = max(map(len, columns))
    if any(len(column) not in (1, count) for column in columns):
        raise ValueError(f"the lists of choices must be equally long, not {[len(column) for column in columns]}")
    rows = zip(*(column * (count // len(column)) for column in columns), strict=True)
    return DetRandomSelectAug([DetRandomCropAug(*row) for row in rows], skip_prob)


def CreateDetAugmenter(
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: float = 0,
    rand_pad: float = 0,
    rand_gray: float = 0,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    pca_noise: float = 0,
    hue: float = 0,
    inter_method: int = 2,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 3.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: Any = 50,
    pad_val: Any = (127, 127, 127),
) -> list[Any]:
    """The augmenters that resize, crop, mirror, pad, stretch, cast, jitter and normalise.

    `rand_crop` and `rand_pad` are probabilities.
    """
    _pixels.interpolation_name(inter_method)
    limits = min_object_covered, aspect_ratio_range, area_range, min_eject_coverage, max_attempts
    widest = np.min(aspect_ratio_range), np.max(aspect_ratio_range)
    pad = DetRandomPadAug(widest, (1.0, np.max(area_range)), int(np.max(max_attempts)), pad_val)
    colours = colour_steps(Colour(brightness, contrast, saturation, hue, pca_noise), rand_gray, mean, std)
    return [
        *([DetBorrowAug(ResizeAug(resize, inter_method))] if resize > 0 else []),
        *([CreateMultiRandCropAugmenter(*limits, 1 - rand_crop)] if rand_crop > 0 else []),
        *([DetHorizontalFlipAug(0.5)] if rand_mirror else []),
        *([DetRandomSelectAug([pad], 1 - rand_pad)] if rand_pad > 0 else []),
        *map(DetBorrowAug, [ForceResizeAug((data_shape[2], data_shape[1]), inter_method), *colours]),
    ]
