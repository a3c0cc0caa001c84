"""The forms in which an image may come, other than its encoded bytes."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from aioiter._core.arrays import Array
from aioiter._core.columns import Columns
from aioiter._core.errors import FormatError
from aioiter._formats.image_header import image_header
from aioiter._items.samples import data_names

_USUAL_NAMES = {"image", "img", "image/encoded", "jpg", "jpeg", "png", "webp"}
_CONVERSIONS = {
    (1, 3): cv2.COLOR_GRAY2RGB,
    (3, 1): cv2.COLOR_RGB2GRAY,
    (4, 1): cv2.COLOR_RGBA2GRAY,
    (4, 3): cv2.COLOR_RGBA2RGB,
}


@dataclass(frozen=True)
class HubImage:
    """Wraps Hugging Face's `{"bytes": ..., "path": ...}`, so that it is not taken for two fields."""

    entries: Mapping[str, Any]


def is_hub_image(value: Any) -> bool:
    return isinstance(value, Mapping) and "bytes" in value and value.keys() <= {"bytes", "path"}


def with_hub_images_as_values(columns: Columns) -> Columns:
    names = data_names(columns)
    column = columns.fields[names[0]] if len(names) == 1 else None
    if not isinstance(column, list) or not any(map(is_hub_image, column[:1])):
        return columns
    return replace(
        columns, fields=columns.fields | {names[0]: [HubImage(each) if is_hub_image(each) else each for each in column]}
    )


def image_inputs(inputs: Mapping[str, Any]) -> list[str]:
    """The inputs that hold images, judged by a few values of each, or by their names if no value is an image."""
    encoded = [name for name, values in inputs.items() if any(map(_is_encoded_image, values))]
    pixels = [name for name, values in inputs.items() if any(getattr(each, "ndim", 0) == 3 for each in values)]
    return encoded or [name for name in inputs if str(name).lower() in _USUAL_NAMES] or pixels


def _is_encoded_image(value: Any) -> bool:
    value = value["bytes"] if is_hub_image(value) else value
    with contextlib.suppress(FormatError):
        return bool(image_header(value)) if isinstance(value, bytes) else hasattr(value, "getbands")
    return False


def bytes_or_pixels(image: Any, channels: int, exif: bool, any_depth: bool) -> bytes | Array:
    """Pixels come as (height, width, channels)."""
    image = image.entries if isinstance(image, HubImage) else image
    if is_hub_image(image):
        if image["bytes"] is None:  # A path from a file is never opened.
            raise FormatError(f"the image has no bytes, only the path {image.get('path')!r:.100}; embed it in the data")
        image = image["bytes"]
    if image is None:
        raise FormatError("the image is null")
    if isinstance(image, bytes | bytearray | memoryview) or (
        isinstance(image, np.ndarray) and image.shape == (image.nbytes,)
    ):
        return bytes(image)
    if hasattr(image, "getbands"):
        image = _from_pillow(image, exif)
    if not isinstance(image, np.ndarray) or image.ndim not in (2, 3) or image.shape[2:] not in ((), (1,), (3,), (4,)):
        found = f"an array of shape {image.shape}" if isinstance(image, np.ndarray) else type(image).__name__
        raise TypeError(f"DecodeImage needs the bytes of an encoded image, or its pixels, not {found}")
    if not image.size:
        raise FormatError("the image has no pixels")
    if image.dtype == np.uint16 and not any_depth:
        image = (image >> 8).astype(np.uint8)
    pixels: Array = np.ascontiguousarray(np.atleast_3d(image), np.uint8 if image.dtype == np.uint8 else np.float32)
    conversion = _CONVERSIONS.get((pixels.shape[2], channels))
    return pixels if conversion is None else np.atleast_3d(cv2.cvtColor(pixels, conversion))


def _from_pillow(image: Any, exif: bool) -> Array:
    from PIL import ImageOps

    try:
        image = ImageOps.exif_transpose(image) if exif else image
        is_deep = image.mode.startswith(("I", "F"))
        return np.asarray(image if is_deep or image.mode in ("L", "RGB") else image.convert("RGB"))
    except OSError as error:  # Pillow decodes only now.
        if error.errno is not None:
            raise
        raise FormatError(f"cannot decode the image: {error}") from None
