"""`mx.image`'s functions on one image of (height, width, channels). Sizes are (width, height), as in MXNet."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeAlias

import cv2
import numpy as np

from aioiter._core.arguments import StrPath, choice
from aioiter._core.arrays import Array
from aioiter._core.errors import FormatError, errors_in
from aioiter._formats.image_header import ImageHeader
from aioiter.image import _boxes, _codec, _geometry
from aioiter.mx._array import NDArray, into, wrap
from aioiter.mx._errors import Double, as_mxnet_errors

Cropped: TypeAlias = tuple[NDArray, tuple[int, int, int, int]]  # The image, and (x, y, width, height).

_INTERPOLATIONS = {0: "nearest", 1: "linear", 2: "cubic", 3: "area", 4: "lanczos", 9: "auto", 10: "random"}
_STARTS_WITH_EXIF = b"\xff\xd8\xff\xe1"

# While an iterator works on a sample, this is that sample's generator, so its draws do not depend on the thread.
sample_rng: ContextVar[np.random.Generator | None] = ContextVar("sample_rng", default=None)


class MXOpenCVError(cv2.error, Double): ...


def interpolation_name(code: int) -> str:
    return _INTERPOLATIONS[choice("the interpolation", code, _INTERPOLATIONS)]


def current_rng() -> np.random.Generator:
    """MXNet's augmenters draw from `random`, so `random.seed` makes them repeatable."""
    return sample_rng.get() or np.random.default_rng(random.getrandbits(64))


def may_be_turned(header: ImageHeader) -> bool:
    """MXNet applies only a JPEG's orientation."""
    if header.suffix == ".tif" and header.turned:
        raise FormatError("this TIFF image is not stored upright, and MXNet misreads those; DecodeImage turns it")
    return header.suffix == ".jpg"


def decoded(data: bytes, channels: int, *, turn: bool) -> Array:
    header = _codec.checked_header(data)
    return _codec.decode(data, header, channels, may_be_turned(header) and turn)


def imdecode(buf: Any, flag: int = 1, to_rgb: bool = True, out: NDArray | None = None) -> NDArray:
    """Decode bytes to RGB, or with `flag=0` to one grey channel. A JPEG that starts with EXIF is turned upright."""
    data = buf.astype(np.uint8).tobytes() if isinstance(buf, np.ndarray) else bytes(buf)
    with as_mxnet_errors():
        image = decoded(data, 3 if flag else 1, turn=data.startswith(_STARTS_WITH_EXIF))
    return into(out, image if to_rgb else image[..., ::-1].copy())


@as_mxnet_errors()
def imread(filename: StrPath, flag: int = 1, to_rgb: bool = True, out: NDArray | None = None) -> NDArray:
    """`imdecode` of a local file."""
    with errors_in(str(filename)):
        return imdecode(Path(filename).read_bytes(), flag, to_rgb, out)


@as_mxnet_errors()
def imresize(src: Any, w: int, h: int, interp: int = 1, out: NDArray | None = None) -> NDArray:
    """Resize. `interp` is 0 nearest, 1 linear, 2 cubic, 3 area, 4 Lanczos, 9 area down and cubic up, or 10 random."""
    name, image = interpolation_name(interp), np.asarray(src)
    resized = _geometry.resize(
        image, (h, w), _geometry.pick_interpolation(name, current_rng()) if name == "random" else name
    )
    return into(out, resized.copy() if resized is image else resized)


def resize_short(src: Any, size: int, interp: int = 2) -> NDArray:
    """Scale the shorter side to `size`."""
    height, width = _geometry.with_shorter_side(src.shape[0], src.shape[1], size)
    return imresize(src, width, height, interp)


@as_mxnet_errors()
def copyMakeBorder(
    src: Any,
    top: int,
    bot: int,
    left: int,
    right: int,
    type: int = cv2.BORDER_CONSTANT,
    value: float = 0,
    values: Sequence[float] = (),
    out: NDArray | None = None,
) -> NDArray:
    """Add a border of one of OpenCV's types. A constant one has `values`, by channel, or else `value` in all."""
    colour = [float(each) for each in values] if len(values) else [value] * 4
    return into(out, _geometry.bordered(np.asarray(src), (top, bot, left, right), colour, type))


@as_mxnet_errors()
def fixed_crop(
    src: Any, x0: int, y0: int, w: int, h: int, size: Sequence[int] | None = None, interp: int = 2
) -> NDArray:
    """The part of this window that lies in the image, resized if `size` is given and is not `(w, h)`."""
    part = _boxes.cut_out(np.asarray(src), _boxes.Box(y0, x0, h, w))
    if not part.size:
        raise cv2.error(f"the window {(x0, y0, w, h)} has no pixel of an image of shape {np.shape(src)}")
    return wrap(part.copy()) if not size or tuple(size) == (w, h) else imresize(part, size[0], size[1], interp)


def scale_down(src_size: Sequence[int], size: Sequence[int]) -> tuple[int, int]:
    """`size`, shrunk in proportion if it does not fit in `src_size`."""
    width, height = map(float, size)
    if src_size[1] < height:
        width, height = width * src_size[1] / height, src_size[1]
    if src_size[0] < width:
        width, height = src_size[0], height * src_size[0] / width
    return int(width), int(height)


def center_crop(src: Any, size: Sequence[int], interp: int = 2) -> Cropped:
    """The middle of the image at this size, and the (x, y, width, height) that it came from."""
    return _crop(src, _geometry.centred(src.shape[0], src.shape[1], _fitting(src, size)), size, interp)


def random_crop(src: Any, size: Sequence[int], interp: int = 2) -> Cropped:
    """As `center_crop`, from anywhere."""
    return _crop(src, _geometry.anywhere(src.shape[0], src.shape[1], _fitting(src, size), current_rng()), size, interp)


def random_size_crop(
    src: Any, size: Sequence[int], area: Any, ratio: tuple[float, float], interp: int = 2, *, min_area: Any = None
) -> Cropped:
    """As `random_crop`, of a random share of the area and ratio of width to height. One `area` is the lowest share."""
    area = area if min_area is None else min_area
    area = (area, 1.0) if np.isscalar(area) else area
    window = _geometry.random_window(src.shape[0], src.shape[1], area, ratio, current_rng())
    return _crop(src, window, size, interp) if window else center_crop(src, size, interp)


def _fitting(src: Any, size: Sequence[int]) -> tuple[int, int]:
    width, height = scale_down((src.shape[1], src.shape[0]), size)
    return max(height, 1), max(width, 1)


def _crop(src: Any, box: _boxes.Box, size: Sequence[int], interp: int) -> Cropped:
    window = box.left, box.top, box.width, box.height
    return fixed_crop(src, *window, size, interp), window


def color_normalize(src: Any, mean: Any, std: Any = None) -> NDArray:
    """Subtract `mean` and divide by `std`. As in MXNet, a floating-point image is changed in place."""
    image = np.asarray(src)
    image = image if image.dtype.kind == "f" else image.astype(np.float32)
    if mean is not None:
        image -= np.asarray(mean, image.dtype)
    if std is not None:
        image /= np.asarray(std, image.dtype)
    return wrap(image)


def imrotate(src: Any, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False) -> NDArray:
    """Turn a float32 image of (channels, height, width), or a batch of them, each by its own angle or all by one.

    `zoom_in` leaves no corner empty, and `zoom_out` cuts none off.
    """
    images = np.asarray(src)
    if zoom_in and zoom_out:
        raise ValueError("zoom_in and zoom_out exclude each other")
    if images.dtype != np.float32:
        raise TypeError(f"imrotate takes float32 images, not {images.dtype}")
    if images.ndim not in (3, 4):
        raise ValueError(f"imrotate takes an image or a batch of them, not an array of shape {images.shape}")
    if images.ndim == 3 and np.ndim(rotation_degrees):
        raise TypeError("one image takes one angle, as a number")
    batch = images.reshape(-1, *images.shape[-3:])
    height, width = images.shape[-2:]
    turned = np.empty_like(batch)
    for row, degrees in enumerate(np.broadcast_to(rotation_degrees, len(batch)).tolist()):
        cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
        growth = cos + sin * max(height / width, width / height)
        zoom = 1.0
        if zoom_in:
            zoom = growth
        elif zoom_out:
            zoom = 1 / growth
        warp = _geometry.rotation(height, width, degrees, zoom)
        turned[row] = [warp.apply(plane, "linear", 0) for plane in batch[row]]
    return wrap(turned.reshape(images.shape))


def random_rotate(src: Any, angle_limits: Sequence[float], zoom_in: bool = False, zoom_out: bool = False) -> NDArray:
    """`imrotate`, each image by a random angle between these limits."""
    return imrotate(src, current_rng().uniform(angle_limits[0], angle_limits[1], np.shape(src)[:-3]), zoom_in, zoom_out)
