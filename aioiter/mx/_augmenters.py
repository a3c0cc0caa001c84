"""The lists of augmenters that `ImageIter` and `ImageDetIter` make from their keywords."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from aioiter._core.arrays import Array
from aioiter.image import _geometry
from aioiter.image._colour import Colour
from aioiter.mx import _pixels
from aioiter.mx._protocol import refuse_others
from aioiter.mx.nd import NDArray, _wrap

ImageAugmenter: TypeAlias = Callable[[NDArray], Any]
BoxAugmenter: TypeAlias = Callable[[NDArray, Array], tuple[Any, Array]]

_IMAGENET_MEAN, _IMAGENET_STD = (123.68, 116.28, 103.53), (58.395, 57.12, 57.375)


def CreateAugmenter(
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: bool = False,
    rand_resize: bool = False,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    hue: float = 0,
    pca_noise: float = 0,
    rand_gray: float = 0,
    inter_method: int = 2,
) -> list[ImageAugmenter]:
    """A list of functions from image to image. `mean=True` and `std=True` stand for ImageNet's."""
    refuse_others("aioiter.mx.image", {"hue": hue, "rand_gray": rand_gray}, (), {"hue": 0, "rand_gray": 0})
    _pixels.interpolation_name(inter_method)
    crop: Callable[..., _pixels.Cropped] = _pixels.random_crop if rand_crop else _pixels.center_crop
    if rand_resize:
        crop = partial(_pixels.random_size_crop, area=0.08, ratio=(3 / 4, 4 / 3))
    return [
        *([partial(_pixels.resize_short, size=resize, interp=inter_method)] if resize > 0 else []),
        partial(_cropped, partial(crop, size=(data_shape[2], data_shape[1]), interp=inter_method)),
        *([_maybe_mirror] if rand_mirror else []),
        *_finishing(Colour(brightness, contrast, saturation, pca_noise), mean, std),
    ]


def box_augmenters(
    data_shape: Sequence[int],
    *,
    resize: int = 0,
    rand_crop: float = 0,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    pca_noise: float = 0,
    inter_method: int = 2,
    min_object_covered: float = 0.1,
    aspect_ratio_range: tuple[float, float] = (0.75, 1.33),
    area_range: tuple[float, float] = (0.05, 3.0),
    min_eject_coverage: float = 0.3,
    max_attempts: int = 50,
    **others: Any,
) -> list[BoxAugmenter]:
    refuse_others("ImageDetIter", others, ["pad_val"], {"rand_pad": 0, "rand_gray": 0, "hue": 0})
    _pixels.interpolation_name(inter_method)
    limits = min_object_covered, aspect_ratio_range, area_range, min_eject_coverage, max_attempts
    if (
        np.ndim(min_object_covered)
        or np.ndim(min_eject_coverage)
        or np.ndim(area_range) + np.ndim(aspect_ratio_range) != 2
    ):
        raise TypeError(
            "min_object_covered, min_eject_coverage, area_range and aspect_ratio_range cannot be lists of choices"
        )
    first = [partial(_pixels.resize_short, size=resize, interp=inter_method)] if resize > 0 else []
    stretch = partial(_pixels.imresize, w=data_shape[2], h=data_shape[1], interp=inter_method)
    last: list[ImageAugmenter] = [stretch, *_finishing(Colour(brightness, contrast, saturation, pca_noise), mean, std)]
    return [
        *(partial(_leaving_boxes, each) for each in first),
        *([partial(_crop_with_boxes, rand_crop, *limits)] if rand_crop else []),
        *([_maybe_mirror_with_boxes] if rand_mirror else []),
        *(partial(_leaving_boxes, each) for each in last),
    ]


def _finishing(colour: Colour, mean: Any, std: Any) -> list[ImageAugmenter]:
    steps: list[ImageAugmenter] = [_as_float, *([partial(_jittered, colour)] if colour else [])]
    if mean is not None or std is not None:
        mean, std = _IMAGENET_MEAN if mean is True else mean, _IMAGENET_STD if std is True else std
        steps.append(partial(_pixels.color_normalize, mean=mean, std=std))
    return steps


def _cropped(crop: Callable[[NDArray], _pixels.Cropped], image: NDArray) -> NDArray:
    return crop(image)[0]


def _maybe_mirror(image: NDArray) -> Any:
    return image[:, ::-1] if random.random() < 0.5 else image


def _as_float(image: NDArray) -> NDArray:
    return _wrap(np.array(image, np.float32, order="C"))


def _jittered(colour: Colour, image: NDArray) -> NDArray:
    colour.apply(np.asarray(image), _pixels.global_rng())
    return image


def _leaving_boxes(augmenter: ImageAugmenter, image: NDArray, objects: Array) -> tuple[Any, Array]:
    return augmenter(image), objects


def _maybe_mirror_with_boxes(image: NDArray, objects: Array) -> tuple[Any, Array]:
    return (image[:, ::-1], _geometry.mirror_boxes(objects)) if random.random() < 0.5 else (image, objects)


def _crop_with_boxes(
    chance: float,
    min_covered: float,
    aspect: tuple[float, float],
    area: tuple[float, float],
    min_kept: float,
    attempts: int,
    image: NDArray,
    objects: Array,
) -> tuple[Any, Array]:
    """A window that holds `min_covered` of each object that it touches. Objects with under `min_kept` are dropped."""
    rng, (height, width) = _pixels.global_rng(), image.shape[:2]
    for _ in range(attempts if rng.random() < chance else 0):
        box = _geometry.random_window(height, width, (min(area[0], 1), min(area[1], 1)), aspect, rng)
        moved = _geometry.crop_boxes(objects, (height, width), box)
        covered = _areas(moved) * (box.height * box.width) / (_areas(objects) * (height * width))
        if (covered > min_kept).any() and (covered[covered > 0] > min_covered).all():
            return image[box.top : box.top + box.height, box.left : box.left + box.width], moved[covered > min_kept]
    return image, objects


def _areas(objects: Array) -> Array:
    areas: Array = (objects[:, 3] - objects[:, 1]) * (objects[:, 4] - objects[:, 2])
    return areas
