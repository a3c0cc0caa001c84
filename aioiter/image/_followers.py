"""The parts of a sample that must stay in step with its image: boxes and masks."""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from aioiter._core.arrays import Array
from aioiter._core.errors import FormatError
from aioiter._formats.image_header import image_header
from aioiter._formats.labels import FILLER, are_pixels
from aioiter.image import _codec
from aioiter.image._geometry import Placement
from aioiter.image._places import places_in


@dataclass(frozen=True)
class Rules:
    """`DecodeImage`'s arguments about boxes and masks. None means that the user has not set one."""

    boxes: bool | str | None
    masks: Collection[str] | None
    mask_fill: int
    max_pixels: int
    exif: bool

    def concerns(self, name: str, value: Any, *, is_label: bool) -> bool:
        """Whether a value could have places in it. Most labels are ruled out here, at no cost for each sample."""
        if name in (self.masks or ()):
            return True
        if self.boxes is not False and places_in(name, value):
            return True
        if isinstance(value, bytes):  # Other inputs are often images of their own.
            return self.masks is None and (is_label or "mask" in name.lower()) and _size_of_encoded(value) is not None
        if isinstance(value, list | tuple):
            return bool(value) and (isinstance(value[0], list | tuple) or np.ndim(value[0]) > 0)
        return np.ndim(value) == 2 or (is_label and np.ndim(value) == 3) or hasattr(value, "getbands")


class Followers:
    """The values of one sample that the rules concern. `move` replaces those that follow the image."""

    def __init__(self, rules: Rules, values: dict[str, Any], label_names: Collection[str]) -> None:
        self._rules, self.values, self._label_names = rules, values, label_names
        self._boxes: dict[str, Array] = {}

    def objects(self, size: tuple[int, int], *, moves: bool) -> Array | None:
        """Check the values against an image of this size, and return the first boxes, in fractions of it."""
        rules = self._rules
        for name, value in self.values.items():
            if rules.boxes and isinstance(value, list) and _shape_of(value)[1:] in ((5,), (6,)):
                value = np.array(value, float)  # A table's boxes are lists.
            if name in (rules.masks or ()):
                self.values[name] = self._as_mask(name, value, size)
            elif _is_shaped_like(value, size) and rules.masks is None and not (rules.boxes and _has_box_shape(value)):
                if moves:
                    raise ValueError(
                        f"{name!r} has the size of the image, and would fall out of step with it. Pass "
                        f"masks=[{name!r}] to DecodeImage, or masks=[] if it is no mask"
                    )
            elif (name in self._label_names or places_in(name, value)) and self._are_boxes(name, value, size, moves):
                self._boxes[name] = self._as_fractions(np.array(value), size)
        return next(iter(self._boxes.values()), None)

    @property
    def moved(self) -> list[str]:
        return [*self._boxes, *(self._rules.masks or ())]

    def move(self, placement: Placement, mirror: bool) -> None:
        for name, objects in self._boxes.items():
            self.values[name] = placement.move_boxes(objects, mirror)
        for name in self._rules.masks or ():
            self.values[name] = placement.move_mask(self.values[name], self._rules.mask_fill, mirror)

    def _as_mask(self, name: str, value: Any, size: tuple[int, int]) -> Array:
        rules = self._rules
        mask = (
            _codec.decode_mask(value, rules.max_pixels, rules.exif) if isinstance(value, bytes) else np.asarray(value)
        )
        if mask.shape[:2] != size:
            is_turned = mask.shape[:2] == size[::-1]
            advice = ". If it was drawn on the image as that is stored, pass exif=False" if is_turned else ""
            raise FormatError(
                f"the mask {name!r} has shape {mask.shape}, which must start with the image's {size}{advice}"
            )
        return mask

    def _are_boxes(self, name: str, value: Any, size: tuple[int, int], moves: bool) -> bool:
        setting = self._rules.boxes
        if setting is False or (setting is None and not moves):
            return False
        if _has_box_shape(value) and (setting or _are_sound_boxes(value)):
            return True
        shape, path = _shape_of(value), places_in(name, value)
        is_wide = len(shape) == 2 and shape[1] >= 4 and np.asarray(value).dtype.kind == "f"
        if moves and (path or is_wide) and not _is_shaped_like(value, size):
            raise stray_boxes(repr(path) if path and path != name else f"{name!r} has shape {shape}, so it")
        return False

    def _as_fractions(self, objects: Array, size: tuple[int, int]) -> Array:
        if self._rules.boxes == "pixels":
            objects[:, 1:5] /= size[::-1] * 2
        elif are_pixels(objects):
            raise FormatError(
                'the label\'s boxes are in pixels, not in fractions of the image. Pass boxes="pixels" to '
                "DecodeImage, or boxes=False if they are no boxes"
            )
        return objects


def stray_boxes(what: str) -> ValueError:
    return ValueError(
        f"{what} may hold boxes or points that would fall out of step with the image. DecodeImage moves a float array "
        "of rows [class, xmin, ymin, xmax, ymax], which an earlier transform can put in its place, with boxes=True or "
        'boxes="pixels". RecordReader gives those of a .rec with detection=True. If it has nothing to do with places '
        "in the image, pass boxes=False"
    )


def _size_of_encoded(value: bytes) -> tuple[int, int] | None:
    with contextlib.suppress(FormatError):
        header = image_header(value)
        return header.height, header.width
    return None


def _is_shaped_like(value: Any, size: tuple[int, int]) -> bool:
    if isinstance(value, bytes):
        return _size_of_encoded(value) in (size, size[::-1])
    return size in (_shape_of(value)[:2], _shape_of(value)[-2:])


def _shape_of(value: Any) -> tuple[int, ...]:
    with contextlib.suppress(ValueError):  # A ragged list has none.
        return tuple(np.shape(value))
    return ()


def _has_box_shape(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 2 and value.shape[1] >= 5 and value.dtype.kind == "f"


def _are_sound_boxes(objects: Array) -> bool:
    """Whether every row is filler, or a whole class number and two corners in order, as the readers give them."""
    kinds, corners = objects[:, 0], objects[:, 1:5]
    is_box = (kinds == np.floor(kinds)) & (corners[:, 2:] > corners[:, :2]).all(axis=1)
    return bool((is_box | (objects[:, :5] == FILLER).all(axis=1)).all())
