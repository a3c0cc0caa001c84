"""`mx.image`'s functions on one image of (height, width, channels). Sizes are (width, height), as in MXNet."""

from __future__ import annotations

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from aioiter._core.arguments import StrPath, choice
from aioiter._core.errors import errors_in
from aioiter.image import _codec, _geometry
from aioiter.mx.nd import NDArray, _wrap

Cropped: TypeAlias = tuple[NDArray, tuple[int, int, int, int]]  # the image, and (x, y, width, height)

_INTERPOLATIONS = {0: "nearest", 1: "linear", 2: "cubic", 3: "area", 4: "lanczos", 9: "auto", 10: "random"}


def interpolation_name(code: int) -> str:
    return _INTERPOLATIONS[choice("the interpolation", code, _INTERPOLATIONS)]


def global_rng() -> np.random.Generator:
    """MXNet's augmenters draw from `random`, so `random.seed` makes them repeatable."""
    return np.random.default_rng(random.getrandbits(64))


def imdecode(buf: Any, flag: int = 1, to_rgb: bool = True, out: NDArray | None = None) -> NDArray:
    """RGB, or with `flag=0` one grey channel."""
    return _decode(
        buf.astype(np.uint8).tobytes() if isinstance(buf, np.ndarray) else bytes(buf), flag, to_rgb, out, exif=False
    )


def imread(filename: StrPath, flag: int = 1, to_rgb: bool = True, out: NDArray | None = None) -> NDArray:
    with errors_in(str(filename)):
        return _decode(Path(filename).read_bytes(), flag, to_rgb, out, exif=False)


def _decode(data: bytes, flag: int, to_rgb: bool, out: NDArray | None, *, exif: bool) -> NDArray:
    image = _codec.decode(data, _codec.checked_header(data), 3 if flag else 1, exif)
    if out is None:
        return _wrap(image if to_rgb else image[..., ::-1].copy())
    out[...] = image if to_rgb else image[..., ::-1]
    return out


def imresize(src: Any, w: int, h: int, interp: int = 1) -> NDArray:
    name, image = interpolation_name(interp), np.asarray(src)
    resized = _geometry.resize(
        image, (h, w), _geometry.pick_interpolation(name, global_rng()) if name == "random" else name
    )
    return _wrap(resized.copy() if resized is image else resized)


def resize_short(src: Any, size: int, interp: int = 2) -> NDArray:
    height, width = _geometry.with_shorter_side(src.shape[0], src.shape[1], size)
    return imresize(src, width, height, interp)


def fixed_crop(
    src: Any, x0: int, y0: int, w: int, h: int, size: Sequence[int] | None = None, interp: int = 2
) -> NDArray:
    width, height = size or (w, h)
    return imresize(np.asarray(src)[y0 : y0 + h, x0 : x0 + w], width, height, interp)


def center_crop(src: Any, size: Sequence[int], interp: int = 2) -> Cropped:
    return _crop(src, _geometry.centred(src.shape[0], src.shape[1], _fitting(src, size)), size, interp)


def random_crop(src: Any, size: Sequence[int], interp: int = 2) -> Cropped:
    return _crop(src, _geometry.anywhere(src.shape[0], src.shape[1], _fitting(src, size), global_rng()), size, interp)


def random_size_crop(src: Any, size: Sequence[int], area: Any, ratio: tuple[float, float], interp: int = 2) -> Cropped:
    area = (area, 1.0) if np.isscalar(area) else area
    return _crop(src, _geometry.random_window(src.shape[0], src.shape[1], area, ratio, global_rng()), size, interp)


def _fitting(src: Any, size: Sequence[int]) -> tuple[int, int]:
    """The (height, width) of `size`, shrunk in proportion if the image is smaller."""
    width, height = map(float, size)
    if src.shape[0] < height:
        width, height = width * src.shape[0] / height, src.shape[0]
    if src.shape[1] < width:
        width, height = src.shape[1], height * src.shape[1] / width
    return max(int(height), 1), max(int(width), 1)


def _crop(src: Any, box: _geometry.Box, size: Sequence[int], interp: int) -> Cropped:
    window = box.left, box.top, box.width, box.height
    return fixed_crop(src, *window, size, interp), window


def color_normalize(src: Any, mean: Any, std: Any = None) -> NDArray:
    """As in MXNet, a floating-point image is changed in place."""
    image = np.asarray(src)
    image = image if image.dtype.kind == "f" else image.astype(np.float32)
    if mean is not None:
        image -= np.asarray(mean, image.dtype)
    if std is not None:
        image /= np.asarray(std, image.dtype)
    return _wrap(image)
