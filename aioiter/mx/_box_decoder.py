"""From a record's image and objects to their rows of an `ImageDetRecordIter`'s batch."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from aioiter._core.arguments import choice, integer
from aioiter._core.arrays import Array
from aioiter._formats.labels import parse_objects
from aioiter.image import _boxes, _colour, _geometry
from aioiter.image._boxes import Box
from aioiter.image._output import PixelFormat
from aioiter.mx._pixels import decoded, interpolation_name
from aioiter.mx._record_geometry import between

_RANGES = "scales", "aspect_ratios", "overlaps", "sample_coverages", "object_coverages"
_LEAST_PAD_SCALE = 1.05


@dataclass(frozen=True)
class BoxKeywords:
    """`ImageDetRecordIter`'s keywords for augmenting and normalising, with MXNet's defaults."""

    aug_seq: str = "det_aug_default"
    resize: int = -1
    inter_method: int = 1
    max_random_hue: int = 0
    random_hue_prob: float = 0
    max_random_saturation: int = 0
    random_saturation_prob: float = 0
    max_random_illumination: int = 0
    random_illumination_prob: float = 0
    max_random_contrast: float = 0
    random_contrast_prob: float = 0
    rand_mirror_prob: float = 0
    rand_pad_prob: float = 0
    max_pad_scale: float = 1
    fill_value: int = 127
    rand_crop_prob: float = 0
    num_crop_sampler: int = 1  # Each of the next eleven has one value, or one for each sampler.
    max_crop_trials: Any = 25
    min_crop_scales: Any = 0
    max_crop_scales: Any = 1
    min_crop_aspect_ratios: Any = 1
    max_crop_aspect_ratios: Any = 1
    min_crop_overlaps: Any = 0
    max_crop_overlaps: Any = 1
    min_crop_sample_coverages: Any = 0
    max_crop_sample_coverages: Any = 1
    min_crop_object_coverages: Any = 0
    max_crop_object_coverages: Any = 1
    crop_emit_mode: str = "center"
    emit_overlap_thresh: float = 0.3
    resize_mode: str = "force"
    mean_r: float = 0
    mean_g: float = 0
    mean_b: float = 0
    mean_a: float = 0
    std_r: float = 0
    std_g: float = 0
    std_b: float = 0
    std_a: float = 0
    scale: float = 1


class BoxDecoder:
    """Resizes, changes colours, mirrors, pads, crops, fits to the shape and normalises, in this order."""

    def __init__(
        self, given: BoxKeywords, shape: tuple[int, ...], layout: str, dtype: Any, mean_image: Array | None
    ) -> None:
        self._given, self._size = given, (shape[1], shape[2])
        self._channels = choice("data_shape's channels", shape[0], (1, 3))
        choice("aug_seq", given.aug_seq, ("det_aug_default",))
        choice("crop_emit_mode", given.crop_emit_mode, ("center", "overlap"))
        choice("resize_mode", given.resize_mode, ("force", "fit", "shrink"))
        self._interpolation = interpolation_name(given.inter_method)
        self._trials = self._for_each_sampler("max_crop_trials")
        ends = [[self._for_each_sampler(f"{end}_crop_{name}") for end in ("min", "max")] for name in _RANGES]
        # This has the low and the high end of each range of each sampler.
        self._samplers: Array = np.array(ends).transpose(2, 0, 1)
        mean = [given.mean_r, given.mean_g, given.mean_b][: self._channels]
        std = np.array([each if each > 0 else 1 for each in (given.std_r, given.std_g, given.std_b)])
        std = std[: self._channels] / given.scale
        kind = np.dtype(choice("dtype", np.dtype(dtype).name, ("float32", "float16")))
        self._output = PixelFormat(self._channels, choice("layout", layout, ("NCHW", "NHWC")), kind, mean, std, 1)
        self._mean_image = None if mean_image is None or any(mean) else mean_image / std[:, None, None]

    def _for_each_sampler(self, name: str) -> Array:
        count = integer("num_crop_sampler", self._given.num_crop_sampler, 1)
        values = np.ravel(getattr(self._given, name))
        if len(values) not in (1, count):
            raise ValueError(f"{name} must have one value or num_crop_sampler={count}, not {len(values)}")
        return np.resize(values.astype(float), count)

    def decode_into(self, image: Array, content: bytes, label: Array, rng: np.random.Generator) -> Array:
        """Fill a row of the batch. Its label is the image's shape, the length of the rest, and the new objects."""
        parse_objects(label.tobytes())
        header, objects = label[: int(label[0])], label[int(label[0]) :].reshape(-1, int(label[1]))
        pixels, objects = self._augmented(decoded(content, self._channels, turn=True), objects, rng)
        canvas = np.zeros((1, *self._size, self._channels), np.uint8)
        canvas[0, : pixels.shape[0], : pixels.shape[1]] = pixels
        self._output.write(canvas, image[None])
        if self._mean_image is not None:
            image -= self._mean_image if self._output.layout == "NCHW" else np.moveaxis(self._mean_image, 0, 2)
        return np.hstack([self._channels, *pixels.shape[:2], header.size + objects.size, header, objects.ravel()])

    def _augmented(self, image: Array, objects: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        given, method = self._given, _geometry.pick_interpolation(self._interpolation, rng)
        if given.resize > 0:
            size = _geometry.with_shorter_side(image.shape[0], image.shape[1], given.resize)
            image = _geometry.resize(image, size, method)
        image = self._recoloured(image, rng)
        if rng.random() < given.rand_mirror_prob:
            image, objects = cv2.flip(image, 1).reshape(image.shape), _boxes.mirror_boxes(objects)
        if rng.random() < given.rand_pad_prob and (scale := between(rng, 1, given.max_pad_scale)) >= _LEAST_PAD_SCALE:
            height, width = size = image.shape[:2]
            around = _geometry.around(height, width, (int(height * scale), int(width * scale)), rng)
            image = _geometry.within(image, around, (given.fill_value,) * 4)
            objects = _boxes.crop_boxes(objects, size, around)
        if rng.random() < given.rand_crop_prob:
            image, objects = self._cropped(image, objects, rng)
        return _geometry.resize(image, self._final_size(*image.shape[:2]), method), objects

    def _recoloured(self, image: Array, rng: np.random.Generator) -> Array:
        *shifts, contrast = (
            between(rng, -1, 1) * getattr(self._given, f"max_random_{name}")
            if rng.random() < getattr(self._given, f"random_{name}_prob")
            else 0
            for name in ("hue", "illumination", "saturation", "contrast")
        )
        if any(shifts) and self._channels == 3:
            image = _colour.shifted_in_hls(image, [int(shift) for shift in shifts])
        return cv2.convertScaleAbs(image, alpha=max(1 + contrast, 0)).reshape(image.shape) if contrast else image

    def _cropped(self, image: Array, objects: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """The samplers try in a random order, until one has a window that suits an object and keeps one."""
        height, width = size = image.shape[:2]
        for number in rng.permutation(len(self._samplers)):
            scales, ratios, *limits = self._samplers[number]
            for _ in range(int(self._trials[number])):
                scale = between(rng, *scales) + 1e-6
                lowest, highest = ratios * height / width
                stretch = math.sqrt(between(rng, max(lowest, scale**2), min(highest, scale**-2)))
                sides = np.minimum([scale / stretch, scale * stretch], 1) * size
                window = Box(*((size - sides) * rng.random(2)).astype(int), *np.maximum(sides.astype(int), 1))
                kept = self._kept(objects, size, window)
                if not len(objects) or (kept.any() and _suits(objects, size, window, np.array(limits))):
                    return _boxes.cut_out(image, window), _boxes.crop_boxes(objects[kept], size, window)
        return image, objects

    def _kept(self, objects: Array, size: tuple[int, int], window: Box) -> Array:
        if self._given.crop_emit_mode == "overlap":
            return _boxes.visible_shares(objects, size, window) > self._given.emit_overlap_thresh
        centres = (objects[:, [2, 1]] + objects[:, [4, 3]]) / 2 * size - window[:2]
        inside: Array = ((centres >= 0) & (centres < window[2:])).all(axis=1)
        return inside

    def _final_size(self, height: int, width: int) -> tuple[int, int]:
        if self._given.resize_mode == "force":
            return self._size
        scale = min(
            self._size[0] / height, self._size[1] / width, 1 if self._given.resize_mode == "shrink" else math.inf
        )
        return max(int(height * scale + 1e-6), 1), max(int(width * scale + 1e-6), 1)


def _suits(objects: Array, size: tuple[int, int], window: Box, limits: Array) -> bool:
    """Whether some object's overlap with the window is within the limits, as a share of both, the window and itself."""
    own, of_window = _boxes.areas(objects), window.height * window.width / math.prod(size)
    visible = _boxes.visible_shares(objects, size, window)
    shared = visible * own
    shares = np.array([shared / (own + of_window - shared), shared / of_window, visible]).clip(0, 1)
    return bool(((limits[:, :1] <= shares) & (shares <= limits[:, 1:])).all(axis=0).any())
