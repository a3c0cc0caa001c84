"""From pixels to the batch's layout and type, several images at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from aioiter._core.arrays import Array

_FLOAT16_EXACT_UP_TO = 2048


class PixelFormat:
    """Normalises images, and writes them into a batch."""

    def __init__(
        self, channels: int, layout: str, dtype: np.dtype[Any], mean: Any, std: Any, scale: float | None
    ) -> None:
        if dtype == np.uint8 and (mean is not None or std is not None or scale not in (None, 1)):
            raise ValueError("scale, mean and std need a dtype of 'float32' or 'float16', not 'uint8'")
        self.layout, self.dtype = layout, dtype
        mean, std = _per_channel("mean", mean, 0, channels), _per_channel("std", std, 1, channels)
        if not std.all():
            raise ValueError("std must not be 0")
        if scale is None and 0 < mean.max() < 1 and std.max() <= 1:
            raise ValueError(
                "mean and std look as if they were for pixels from 0 to 1, but pixels run to 255. Pass scale=1 / 255, "
                "or scale=1 if this is meant"
            )
        self._scales, self._shifts = ((1 if scale is None else scale) / std).tolist(), (-mean / std).tolist()

    def shape(self, height: int, width: int, channels: int) -> tuple[int, int, int]:
        return (channels, height, width) if self.layout == "NCHW" else (height, width, channels)

    def write(self, images: Array, into: Array) -> None:
        """`images` is contiguous (count, height, width, channels), and `into` is as many rows of the batch."""
        count, channels = len(images), images.shape[3]
        if images.dtype != np.uint8:
            self._write_deep(images, into)
            return
        if self.layout == "NHWC" and self.dtype == np.uint8:
            into[:] = images
            return
        # OpenCV sees each image as one long row, so one call serves them all. It splits faster into planes that exist.
        pixels = images.reshape(count, -1, channels)
        planes: Sequence[Array] = cv2.split(pixels, list(np.empty((channels, *pixels.shape[:2]), np.uint8)))
        direct = self.layout == "NCHW" and self.dtype != np.float16
        staged = (
            into.reshape(count, channels, -1) if direct else np.empty((count, channels, planes[0].shape[1]), np.float32)
        )
        for channel, plane in enumerate(planes):
            if self.dtype == np.uint8:
                staged[:, channel] = plane
            else:  # OpenCV offers Python no other conversion with a scale and a shift.
                cv2.addWeighted(
                    plane, self._scales[channel], plane, 0, self._shifts[channel], staged[:, channel], cv2.CV_32F
                )
        if not direct:
            ordered = staged if self.layout == "NCHW" else cv2.merge(list(staged.swapaxes(0, 1)))
            into[:] = ordered.reshape(into.shape)

    def _write_deep(self, images: Array, into: Array) -> None:
        values = images * np.array(self._scales, np.float32) + np.array(self._shifts, np.float32)
        if self.dtype == np.float16 and np.nanmax(np.abs(values), initial=0) > _FLOAT16_EXACT_UP_TO:
            raise ValueError(
                "float16 cannot hold the values of this 16-bit or float image; pass scale=, or use float32"
            )
        into[:] = values if self.layout == "NHWC" else np.moveaxis(values, 3, 1)


def _per_channel(name: str, values: Any, default: float, channels: int) -> Array:
    array = np.asarray(default if values is None else values, np.float64).ravel()
    if len(array) not in (1, channels) or not np.isfinite(array).all():
        raise ValueError(f"{name} must be a number, or one for each of the {channels} channels, not {values!r}")
    return np.broadcast_to(array, channels)
