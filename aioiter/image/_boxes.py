"""Rectangles in an image, and the labelled objects that follow it.

Objects are rows of `[class, xmin, ymin, xmax, ymax, ...]`, in fractions of the image. Sizes are (height, width).
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from aioiter._core.arrays import Array


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int


def cut_out(image: Array, box: Box) -> Array:
    return image[box.top : box.top + box.height, box.left : box.left + box.width]


def crop_boxes(objects: Array, size: tuple[int, int], window: Box | Array) -> Array:
    """Boxes in fractions of an image of this size, as fractions of a window, which may reach past the image."""
    moved = objects.copy()
    for axis, columns in (0, slice(2, 5, 2)), (1, slice(1, 4, 2)):
        pixels = objects[:, columns].astype(np.float64) * size[axis]
        moved[:, columns] = np.clip((pixels - window[axis]) / window[axis + 2], 0, 1)
    return moved


def mirror_boxes(objects: Array) -> Array:
    moved = objects.copy()
    moved[:, [1, 3]] = 1 - objects[:, [3, 1]]
    return moved


def warp_boxes(objects: Array, size: tuple[int, int], matrix: Array, new_size: tuple[int, int]) -> Array:
    """The upright boxes around the objects' corners, once an affine matrix has moved the pixels."""
    # The matrix is for the pixels' centres, which lie half a pixel in from the edges that fractions count from.
    corners = objects[:, [[1, 2], [3, 2], [1, 4], [3, 4]]] * size[::-1] - 0.5
    corners = (corners @ matrix[:, :2].T + matrix[:, 2] + 0.5) / new_size[::-1]
    moved, is_object = objects.copy(), has_area(objects)
    moved[is_object, 1:5] = np.hstack([corners.min(axis=1), corners.max(axis=1)])[is_object].clip(0, 1)
    return moved


def has_area(objects: Array) -> Array:
    """False for the rows that only fill a label up, and for boxes that have been cropped away."""
    return (objects[:, 3] > objects[:, 1]) & (objects[:, 4] > objects[:, 2])


def areas(objects: Array) -> Array:
    return np.where(has_area(objects), (objects[:, 3] - objects[:, 1]) * (objects[:, 4] - objects[:, 2]), 0)


def visible_shares(objects: Array, size: tuple[int, int], window: Box) -> Array:
    """How much of each object's box lies in the window, from 0 to 1."""
    inside = areas(crop_boxes(objects, size, window)) * (window.height * window.width / (size[0] * size[1]))
    return inside / np.maximum(areas(objects), 1e-12)


def window_on_objects(objects: Array, size: tuple[int, int], windows: Iterable[Box], min_visible: float) -> Box | None:
    """The first window that shows an object, and over `min_visible` of every object that it touches."""
    for window in windows:
        shares = visible_shares(objects, size, window)
        if shares.any() and (shares[shares > 0] > min_visible).all():
            return window
    return None
