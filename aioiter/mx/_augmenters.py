"""`mx.image`'s augmenters, each a function from an image to an image. Sizes are (width, height)."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import DTypeLike

from aioiter.image import _colour
from aioiter.image._colour import Colour
from aioiter.mx import _pixels
from aioiter.mx._array import NDArray, wrap
from aioiter.mx._pixels import current_rng

_IMAGENET_MEAN, _IMAGENET_STD = (123.68, 116.28, 103.53), (58.395, 57.12, 57.375)
_TO_GREY = np.array([[0.21, 0.72, 0.07]] * 3)


class Described:
    """Remembers the arguments that an augmenter was made with."""

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def __post_init__(self) -> None:
        self._kwargs = dict(vars(self))

    def dumps(self) -> Any:
        """The name and the arguments as JSON or, for an augmenter that holds others, a list of its name and theirs."""
        if parts := self._parts():
            return [type(self).__name__.lower(), [each.dumps() for each in parts]]
        return json.dumps([type(self).__name__.lower(), self._kwargs], default=lambda value: np.asarray(value).tolist())

    def _parts(self) -> Sequence[Any]:
        return ()


class Augmenter(Described):
    """The base class. A subclass defines `__call__(src)`, and passes its arguments here by name for `dumps`."""

    def __call__(self, src: Any) -> Any:
        raise NotImplementedError("a subclass of Augmenter must define __call__(self, src)")


def is_built_in(augmenter: Any) -> bool:
    """Whether calling it runs no code of the user's, so that several threads may call it at once."""
    is_ours = isinstance(augmenter, Described) and type(augmenter).__module__.startswith("aioiter.")
    return is_ours and all(map(is_built_in, augmenter._parts()))


@dataclass(eq=False)
class SequentialAug(Augmenter):
    """The augmenters `ts`, in turn."""

    ts: Sequence[Any]

    def __call__(self, src: Any) -> Any:
        for augmenter in self.ts:
            src = augmenter(src)
        return src

    def _parts(self) -> Sequence[Any]:
        return self.ts


class RandomOrderAug(SequentialAug):
    """The augmenters `ts`, in a random order."""

    def __call__(self, src: Any) -> Any:
        for number in current_rng().permutation(len(self.ts)).tolist():
            src = self.ts[number](src)
        return src


@dataclass(eq=False)
class ResizeAug(Augmenter):
    """`resize_short`."""

    size: int
    interp: int = 2

    def __call__(self, src: Any) -> NDArray:
        return _pixels.resize_short(src, self.size, self.interp)


@dataclass(eq=False)
class _ToSize(Augmenter):
    size: Sequence[int]
    interp: int = 2


class ForceResizeAug(_ToSize):
    """`imresize` to `size`, whatever the aspect ratio."""

    def __call__(self, src: Any) -> NDArray:
        return _pixels.imresize(src, self.size[0], self.size[1], self.interp)


class CenterCropAug(_ToSize):
    """`center_crop`."""

    def __call__(self, src: Any) -> NDArray:
        return _pixels.center_crop(src, self.size, self.interp)[0]


class RandomCropAug(_ToSize):
    """`random_crop`."""

    def __call__(self, src: Any) -> NDArray:
        return _pixels.random_crop(src, self.size, self.interp)[0]


class RandomSizedCropAug(Augmenter):
    """`random_size_crop`."""

    def __init__(
        self, size: Sequence[int], area: Any, ratio: tuple[float, float], interp: int = 2, *, min_area: Any = None
    ) -> None:
        self.size = size
        self.area = area if min_area is None else min_area
        self.ratio = ratio
        self.interp = interp
        self.__post_init__()

    def __call__(self, src: Any) -> NDArray:
        return _pixels.random_size_crop(src, self.size, self.area, self.ratio, self.interp)[0]


def _jittered(src: Any, colour: Colour) -> NDArray:
    image = np.array(src, order="C")
    colour.apply(image, current_rng())
    return wrap(image)


@dataclass(eq=False)
class BrightnessJitterAug(Augmenter):
    """Scale the pixels by a random factor within `brightness` of 1."""

    brightness: float

    def __call__(self, src: Any) -> NDArray:
        return _jittered(src, Colour(brightness=self.brightness))


@dataclass(eq=False)
class ContrastJitterAug(Augmenter):
    """Scale the contrast by a random factor within `contrast` of 1."""

    contrast: float

    def __call__(self, src: Any) -> NDArray:
        return _jittered(src, Colour(contrast=self.contrast))


@dataclass(eq=False)
class SaturationJitterAug(Augmenter):
    """Scale the saturation by a random factor within `saturation` of 1."""

    saturation: float

    def __call__(self, src: Any) -> NDArray:
        return _jittered(src, Colour(saturation=self.saturation))


@dataclass(eq=False)
class HueJitterAug(Augmenter):
    """Turn the colours by up to `hue` half turns either way."""

    hue: float

    def __call__(self, src: Any) -> NDArray:
        return _jittered(src, Colour(hue=self.hue / 2))


class ColorJitterAug(RandomOrderAug):
    """Jitter of the brightness, the contrast and the saturation."""

    def __init__(self, brightness: float, contrast: float, saturation: float) -> None:
        steps = (BrightnessJitterAug, brightness), (ContrastJitterAug, contrast), (SaturationJitterAug, saturation)
        super().__init__([kind(reach) for kind, reach in steps if reach > 0])


@dataclass(eq=False)
class LightingAug(Augmenter):
    """AlexNet's noise along the colours' principal components, with the standard deviation `alphastd`."""

    alphastd: float
    eigval: Any
    eigvec: Any

    def __call__(self, src: Any) -> NDArray:
        noise = _colour.lighting_noise(self.alphastd, np.asarray(self.eigval), np.asarray(self.eigvec), current_rng())
        return wrap(src + noise.astype(np.float32))


@dataclass(eq=False)
class ColorNormalizeAug(Augmenter):
    """`color_normalize`."""

    mean: Any
    std: Any

    def __call__(self, src: Any) -> NDArray:
        return _pixels.color_normalize(src, self.mean, self.std)


@dataclass(eq=False)
class RandomGrayAug(Augmenter):
    """With the probability `p`, make all three channels grey."""

    p: float

    def __call__(self, src: Any) -> Any:
        return wrap(cv2.transform(np.asarray(src), _TO_GREY)) if current_rng().random() < self.p else src


@dataclass(eq=False)
class HorizontalFlipAug(Augmenter):
    """With the probability `p`, mirror the image."""

    p: float

    def __call__(self, src: Any) -> Any:
        return mirrored(src) if current_rng().random() < self.p else src


def mirrored(src: Any) -> NDArray:
    return wrap(cv2.flip(np.asarray(src), 1).reshape(src.shape))


class CastAug(Augmenter):
    """A copy of the type `typ`."""

    def __init__(self, typ: DTypeLike = "float32") -> None:
        super().__init__(type=np.dtype(typ).name)
        self.typ = typ

    def __call__(self, src: Any) -> NDArray:
        return wrap(np.array(src, self.typ, order="C"))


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
) -> list[Any]:
    """The augmenters that resize, crop, mirror, cast, jitter and normalise. True gives ImageNet's `mean` or `std`."""
    _pixels.interpolation_name(inter_method)
    size = data_shape[2], data_shape[1]
    crop: Augmenter = (RandomCropAug if rand_crop else CenterCropAug)(size, inter_method)
    return [
        *([ResizeAug(resize, inter_method)] if resize > 0 else []),
        RandomSizedCropAug(size, 0.08, (3 / 4, 4 / 3), inter_method) if rand_resize else crop,
        *([HorizontalFlipAug(0.5)] if rand_mirror else []),
        *colour_steps(Colour(brightness, contrast, saturation, hue, pca_noise), rand_gray, mean, std),
    ]


def colour_steps(reach: Colour, rand_gray: float, mean: Any, std: Any) -> list[Augmenter]:
    jitter = ColorJitterAug(reach.brightness, reach.contrast, reach.saturation)
    normalise = ColorNormalizeAug(*imagenet_or(mean, std))
    return [
        CastAug(),
        *([jitter] if jitter.ts else []),
        *([HueJitterAug(reach.hue)] if reach.hue else []),
        *([LightingAug(reach.lighting, _colour.EIGENVALUES, _colour.EIGENVECTORS)] if reach.lighting > 0 else []),
        *([RandomGrayAug(rand_gray)] if rand_gray > 0 else []),
        *([normalise] if mean is not None or std is not None else []),
    ]


def imagenet_or(mean: Any, std: Any) -> tuple[Any, Any]:
    return _IMAGENET_MEAN if mean is True else mean, _IMAGENET_STD if std is True else std
